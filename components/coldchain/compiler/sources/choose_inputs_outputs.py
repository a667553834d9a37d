"""Deciding a model's inputs, outputs and pins from its signature, the recipe and the graph."""

import logging
from collections.abc import Callable, Iterable, Sequence

from coldchain.compiler.graph.inputs_outputs import find_tensor, pinned_value
from coldchain.compiler.graph.model import Body
from coldchain.compiler.graph.node import Node, Shape, Tensor, op_def
from coldchain.compiler.sources.cut_off import drop_waits_before_cut, needed_tensors, without_superseded
from coldchain.compiler.sources.guess_inputs_outputs import is_training_graph, likely_outputs
from coldchain.config.recipe import Recipe
from coldchain.runtimes.arrays import Array
from coldchain_registry.bundle import Contract, TensorSpec
from coldchain_registry.errors import Refused, UsageError, suggestion

log = logging.getLogger(__name__)


def choose_signature(available: Sequence[str], wanted: str | None) -> str:
    if wanted is not None and wanted not in available:
        raise UsageError(f"The model has no signature {wanted!r}.{suggestion(wanted, available)}")
    for choice in (wanted or "", "serving_default", "default", "serve", "__call__"):
        if choice in available:
            return choice
    if len(available) > 1:
        raise Refused(f"it has several signatures: {', '.join(available)}.\n  Choose one with --signature.")
    if not available:
        raise Refused("it has no signature and no traced function.\n  Save it again with `signatures=`.")
    return available[0]


def choose_contract(
    body: Body,
    declared: Contract | None,
    recipe: Recipe,
    shape_of: Callable[[Tensor], Shape],
    internal: Iterable[str] = (),
) -> tuple[Contract, dict[Tensor, Array]]:
    """The contract and pins to cut `body` at. `internal` names placeholders that the source fills itself."""
    known = declared or Contract(inputs={}, outputs={})

    def spec(text: str, named: dict[str, TensorSpec]) -> TensorSpec:
        if text.removesuffix(":0") in named:
            return named[text.removesuffix(":0")]
        tensor = find_tensor(body, text)
        if op_def((node := body.nodes[tensor.node]).op) is None:
            if tensor.port or "T" not in node.attrs:  # by convention that is the type of an op's result
                raise unknown_ops([node])
            return TensorSpec(tensor=str(tensor), dtype=node.attr("T").name, shape=shape_of(tensor))
        if (dtype := body.dtype(tensor).name) in ("resource", "variant"):
            raise UsageError(f"{text} is a {dtype} handle, which cannot be an input or an output.")
        return TensorSpec(tensor=str(tensor), dtype=dtype, shape=shape_of(tensor))

    pins = {}
    for text, value in recipe.pins.items():
        tensor = Tensor.parse(spec(text, known.inputs).tensor)
        pins[tensor] = pinned_value(text, value, body.dtype(tensor))
    outputs = {name: spec(text, known.outputs) for name, text in recipe.outputs.items()} or known.outputs
    if not outputs:
        likely = likely_outputs(body)
        if len(likely) != 1 or is_training_graph(body):  # there, a wrong guess could export the loss
            listed = f" Likely ones: {', '.join(map(str, likely[:20]))}." if likely else ""
            raise Refused(f"it does not say which tensors are its outputs.{listed}\n  Name them with --output.")
        log.warning("The graph does not declare its outputs. Taking %s, the only likely one.", likely[0])
        outputs = {likely[0].node: spec(str(likely[0]), {})}

    inputs = {name: spec(text, known.inputs) for name, text in recipe.inputs.items()}
    given = [Tensor.parse(item.tensor) for item in inputs.values()] + list(pins)
    if len(set(given)) < len(given):
        raise UsageError("The same tensor is named twice among --input and --pin.")
    rest = {name: item for name, item in known.inputs.items() if Tensor.parse(item.tensor) not in given}
    fed = {*given, *(Tensor.parse(item.tensor) for item in rest.values())}
    if recipe.inputs:
        drop_waits_before_cut(body, outputs.values(), fed)
    needed = needed_tensors(body, outputs.values(), fed)
    inputs = without_superseded(body, inputs, needed)
    cut_elsewhere = bool(recipe.inputs or recipe.outputs)
    inputs |= {name: item for name, item in rest.items() if not cut_elsewhere or Tensor.parse(item.tensor) in needed}
    settled = {*fed, *map(Tensor, internal)}
    unfed = [
        tensor for tensor in sorted(needed - settled) if body.nodes[tensor.node].op in ("Placeholder", "PlaceholderV2")
    ]
    if unfed and (recipe.inputs or declared):
        pin = f"{unfed[0]}=false" if body.dtype(unfed[0]).is_bool else f"{unfed[0]}=VALUE"
        raise Refused(
            f"its outputs also need {', '.join(map(str, unfed))}, which nothing feeds.\n"
            f"  Pass --pin {pin} to fix its value, or --input {unfed[0]} to keep it as an input."
        )
    inputs |= {tensor.node: spec(str(tensor), {}) for tensor in unfed}
    state = {name: output for name, output in known.state.items() if name in inputs and output in outputs}
    return Contract(inputs=inputs, outputs=outputs, state=state), pins


def unknown_ops(nodes: Sequence[Node]) -> Refused:
    where = {node.op: node.name for node in reversed(nodes)}
    listed = ", ".join(f"{op} (at {name})" for op, name in sorted(where.items()))
    return Refused(
        f"it uses ops that this TensorFlow does not have: {listed}.\n"
        "  Cut them off with --input or --output, or import the package that defines them in a --custom-objects file."
    )
