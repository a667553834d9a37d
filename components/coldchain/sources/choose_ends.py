"""Deciding a model's inputs, outputs and pins from its signature, the recipe and the graph."""

from collections.abc import Callable, Iterable, Sequence

from coldchain.arrays import Array
from coldchain.graph.ends import find_tensor, pinned_value
from coldchain.graph.model import Body
from coldchain.graph.node import Node, Shape, Tensor
from coldchain.graph.tf_private import op_def
from coldchain.recipe import Recipe
from coldchain_registry.bundle import Contract, TensorSpec
from coldchain_registry.errors import Refused, UsageError, suggestion

DATA_FEEDS = ("IteratorGetNext", "QueueDequeue")
_HOUSEKEEPING = ("Save", "Restore", "Assign", "Apply", "Summary", "IsVariableInitialized", "VarIsInitialized", "Grad")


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


def likely_outputs(body: Body) -> list[Tensor]:
    """Tensors that nothing reads, which come from an input and not from saving, training or summaries."""
    consumers = body.consumers()
    fed = body.descendants(node.name for node in body if node.op.startswith(("Placeholder", *DATA_FEEDS)))
    chores = body.descendants(node.name for node in body if _is_housekeeping(node))
    # In a training graph the predictions are read by gradients and summaries; that does not make them inner tensors.
    return [
        node.output
        for node in body
        if node.name in (fed or body.nodes)
        and node.name not in chores
        and (not consumers[node.name] or all("Summary" in reader.op for reader in consumers[node.name]))
        and node.inputs
        and not node.op.endswith(("Switch", "Exit", "Shape", "Size"))
        and not (node.op == "Identity" and body.nodes[node.inputs[0].node].op == "Switch")
        and not (node.op == "Identity" and body.nodes[node.inputs[0].node].op == "Exit" and _is_loop_leftover(node))
        and op_def(node.op)
        and node.outputs()
    ]


def _is_loop_leftover(node: Node) -> bool:
    return "/" in node.name and node.name.rpartition("/")[2].startswith("Identity")


def _is_housekeeping(node: Node) -> bool:
    scopes = node.name.split("/")[:-1]
    in_scope = any(scope.startswith("gradient") or scope.rstrip("_0123456789") == "save" for scope in scopes)
    return in_scope or any(word in node.op for word in _HOUSEKEEPING if node.op != "StopGradient")


def choose_ends(
    body: Body,
    declared: Contract | None,
    recipe: Recipe,
    shape_of: Callable[[Tensor], Shape],
    internal: Iterable[str] = (),
) -> tuple[Contract, dict[Tensor, Array]]:
    """The ends and pins to cut `body` at. `internal` names placeholders that the source fills itself."""
    known = declared or Contract(inputs={}, outputs={})

    def spec(text: str, named: dict[str, TensorSpec]) -> TensorSpec:
        if text.removesuffix(":0") in named:
            return named[text.removesuffix(":0")]
        tensor = find_tensor(body, text)
        if op_def(body.nodes[tensor.node].op) is None:
            raise unknown_ops([body.nodes[tensor.node]])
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
        if len(likely) != 1:
            listed = f" Likely ones: {', '.join(map(str, likely[:20]))}." if likely else ""
            raise Refused(f"it does not say which tensors are its outputs.{listed}\n  Name them with --output.")
        outputs = {likely[0].node: spec(str(likely[0]), {})}

    inputs = {name: spec(text, known.inputs) for name, text in recipe.inputs.items()}
    given = [Tensor.parse(item.tensor) for item in inputs.values()] + list(pins)
    if len(set(given)) < len(given):
        raise UsageError("The same tensor is named twice among --input and --pin.")
    rest = {name: item for name, item in known.inputs.items() if Tensor.parse(item.tensor) not in given}
    needed = _needed(body, outputs.values(), {*given, *(Tensor.parse(item.tensor) for item in rest.values())})
    cut_elsewhere = bool(recipe.inputs or recipe.outputs)
    inputs |= {name: item for name, item in rest.items() if not cut_elsewhere or Tensor.parse(item.tensor) in needed}
    settled = {*given, *(Tensor.parse(item.tensor) for item in rest.values()), *map(Tensor, internal)}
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


def _needed(body: Body, outputs: Iterable[TensorSpec], fed: set[Tensor]) -> set[Tensor]:
    """The tensors that computing `outputs` reads, stopping at those that are fed."""
    wanted = {Tensor.parse(spec.tensor) for spec in outputs}

    def edges(node: Node) -> list[str]:
        wanted.update(node.inputs)
        return [*(tensor.node for tensor in node.inputs if tensor not in fed), *node.after]

    body.ancestors([tensor.node for tensor in wanted - fed], edges)
    return wanted
