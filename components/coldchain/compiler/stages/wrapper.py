"""What it means for a build that its source is a wrapper: `predict` is the reference, or the bundle says it is not."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from coldchain.compiler.checks.probes.wrapper import require_same_answers
from coldchain.compiler.checks.reference.outputs import Example, Recorded, Samples, record_reference
from coldchain.compiler.freezing.freeze import Frozen
from coldchain.compiler.sources.locate import Located
from coldchain.compiler.sources.mlflow_model import MlflowModel
from coldchain.compiler.sources.pyfunc import Predict
from coldchain.compiler.sources.pyfunc_outputs import Mismatch
from coldchain.config.recipe import Recipe
from coldchain_registry.bundle import TensorSpec
from coldchain_registry.errors import Refused


def record_predict(
    model: Frozen, predict: Predict, located: Located, recipe: Recipe, samples: Samples, path: Path
) -> Recorded:
    """Write the answers of `predict` to `path`. Raises `Mismatch` if `model`, with its grafts, gives others."""
    assert located.wrapper
    if model.initial_state:
        raise Refused(f"its wrapper cannot be given a state, so it cannot be checked.\n  {located.unwrap_advice()}")
    try:
        model = _at_declared_shapes(model, located.wrapper.input_specs())
        recorded = _record(replace(model, reference=predict), predict, located.wrapper, recipe, samples, path)
        require_same_answers(model, predict, path, recipe.tolerances)
    except Mismatch as error:
        grafts = " with its grafts" if recipe.graft or recipe.pre_graft else ""
        raise Mismatch(
            f"The network{grafts} does not compute what the predict of its wrapper ({located.wrapper.kind}) does.\n"
            f"  {error}\n"
            "  Restate all the wrapper's steps before the network with --pre-graft, and those after it with --graft.\n"
            f"  {located.unwrap_advice()}"
        ) from error
    return recorded


def _record(
    model: Frozen, predict: Predict, wrapper: MlflowModel, recipe: Recipe, samples: Samples, path: Path
) -> Recorded:
    example = Example(wrapper.input_example(), model.graph.contract)
    try:
        # The wrapper's example is for the whole model, so a pre-graft is no reason to leave it out.
        return record_reference(model, recipe.model_copy(update={"pre_graft": None}), samples, example, path)
    except Refused as error:
        if predict.form:
            raise
        raise Mismatch(f"They have no input in common, since {error}") from error


def _at_declared_shapes(model: Frozen, declared: Mapping[str, TensorSpec]) -> Frozen:
    """The model with the sizes that the signature fixes, since `predict` takes no others."""
    graph, inputs = model.graph.copy(), dict(model.graph.contract.inputs)
    for name, spec in inputs.items():
        theirs = next(iter(declared.values())) if len(declared) == len(inputs) == 1 else declared.get(name)
        if theirs and theirs.shape and spec.shape and len(theirs.shape) == len(spec.shape):
            shape = tuple(size or fixed for size, fixed in zip(spec.shape, theirs.shape, strict=True))
            inputs[name] = spec.model_copy(update={"shape": shape})
    graph.contract = graph.contract.model_copy(update={"inputs": inputs})
    return replace(model, graph=graph)


def wrapper_warnings(located: Located, predict: Predict | None) -> list[str]:
    """What a bundle's users must know of the ways in which it is not the wrapper."""
    if located.wrapper and located.unwrapped:
        return [
            f"Unwrapped: this is the artifact {located.unwrapped} alone, without the code around it "
            f"({located.wrapper.kind}). Its answers may differ from the source's, whose metrics may not hold for it."
        ]
    defaults = predict.defaults.items() if predict else ()
    fixed = [f"{name}={value!r}" for name, value in defaults if predict and name not in predict.contract.inputs]
    return [f"The wrapper's parameters are fixed at their defaults: {', '.join(fixed)}."] if fixed else []
