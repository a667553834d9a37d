"""What it means for a build that its source is a wrapper: `predict` is the reference, or the bundle says it is not."""

from dataclasses import replace
from pathlib import Path

from coldchain.checks.reference import Example, Recorded, record_reference
from coldchain.checks.wrapper import require_same_answers
from coldchain.freezing.freeze import Frozen
from coldchain.recipe import Recipe
from coldchain.sources.locate import Located
from coldchain.sources.pyfunc import Predict
from coldchain.sources.pyfunc_outputs import Mismatch
from coldchain_registry.errors import Refused


def record_predict(model: Frozen, predict: Predict, located: Located, recipe: Recipe, path: Path) -> Recorded:
    """Write the answers of `predict` to `path`. Raises `Mismatch` if `model`, with its grafts, gives others."""
    assert located.wrapper
    if model.initial_state:
        raise Refused(f"its wrapper cannot be given a state, so it cannot be checked.\n  {located.unwrap_advice()}")
    # The wrapper's example is for the whole model, so a pre-graft is no reason to leave it out.
    example, whole = Example(located.wrapper.input_example(), model.graph.contract), {"pre_graft": None}
    try:
        recorded = record_reference(replace(model, reference=predict), recipe.model_copy(update=whole), example, path)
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
