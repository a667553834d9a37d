"""Guessing the inputs and outputs of a graph that does not declare them."""

from coldchain.compiler.graph.model import Body
from coldchain.compiler.graph.node import Node, Tensor, op_def

DATA_FEEDS = ("IteratorGetNext", "QueueDequeue")
_FEEDS = ("Placeholder", *DATA_FEEDS)
_WRITERS = ("Save", "Restore", "Assign", "Apply", "Initialize", "Iterator", "Assert")
_WEIGHING = ("MatMul", "Conv", "Gather", "Einsum", "Mul")
_LOOP_PARTS = ("Switch", "Exit")


def is_training_graph(body: Body) -> bool:
    return any(_is_gradient(node) for node in body)


def likely_outputs(body: Body) -> list[Tensor]:
    """Tensors that come from an input, and that nothing reads but the loss, its gradients and summaries."""
    consumers = body.consumers()
    fed = body.descendants(node.name for node in body if node.op.startswith(_FEEDS))
    watchers = {node.name for node in body if _is_gradient(node) or "Summary" in node.op}
    labels = _labels(body, fed, watchers) if is_training_graph(body) else set()
    watchers |= body.descendants(node.name for node in body if not labels.isdisjoint(node.inputs))
    return [
        node.output
        for node in body
        if node.name in (fed or body.nodes)
        and node.name not in watchers
        and all(reader.name in watchers for reader in consumers[node.name])
        and (not consumers[node.name] or not all(map(_is_gradient, consumers[node.name])))
        and _may_be_a_result(body, node)
    ]


def likely_inputs(body: Body) -> list[Tensor]:
    """The placeholders and the batches from input pipelines that the likely outputs read."""
    needed = body.ancestors(
        (tensor.node for tensor in likely_outputs(body)),
        lambda node: [] if node.op.startswith(DATA_FEEDS) else [tensor.node for tensor in node.inputs],
    )
    read = {t for name in needed if not body.nodes[name].op.startswith(_FEEDS) for t in body.nodes[name].inputs}
    return sorted(t for t in read if _must_be_fed(body, t))


def _must_be_fed(body: Body, tensor: Tensor) -> bool:
    op = body.nodes[tensor.node].op
    return op.startswith(_FEEDS) and op != "PlaceholderWithDefault"


def _labels(body: Body, fed: set[str], watchers: set[str]) -> set[Tensor]:
    """The fed tensors that never meet a weight, and so can only be what the predictions are compared with."""
    learned = body.descendants(node.name for node in body if node.op.startswith("Var")) - fed
    weighing = [
        node.name
        for node in body
        if node.name not in watchers
        and any(word in node.op for word in _WEIGHING)
        and any(tensor.node in learned for tensor in node.inputs)
    ]
    data = {tensor for name in body.ancestors(weighing) for tensor in body.nodes[name].inputs}
    feeds = {t for node in body for t in node.inputs if _must_be_fed(body, t)}
    return {tensor for tensor in feeds - data if not body.dtype(tensor).is_bool}


def _may_be_a_result(body: Body, node: Node) -> bool:
    if not node.inputs or not op_def(node.op) or not node.outputs() or any(word in node.op for word in _WRITERS):
        return False
    if node.op.endswith((*_LOOP_PARTS, "Shape", "Size")) or node.name.partition("/")[0].rstrip("_0123456789") == "save":
        return False
    # tf.cond and tf.while_loop leave unread Identity nodes behind, inside their own name scope.
    unnamed = node.op == "Identity" and node.name.rpartition("/")[2].startswith(("Identity", "switch_"))
    return not (unnamed and "/" in node.name and body.nodes[node.inputs[0].node].op in _LOOP_PARTS)


def _is_gradient(node: Node) -> bool:
    return any(scope.startswith(("gradients", "gradient_tape")) for scope in node.name.split("/")[:-1])
