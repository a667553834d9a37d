"""A fence keeps TensorFlow from joining the ops on its two sides into one kernel.

It is a Snapshot op. That hands its input on, with a copy only if something else still needs it, and unlike an Identity
it is still there when TensorFlow's optimizer looks for patterns.
"""

from collections.abc import Iterable

from coldchain.compiler.graph.flow import RELAY_OPS
from coldchain.compiler.graph.model import Body, Graph
from coldchain.compiler.graph.node import Tensor

FENCE = "Snapshot"


def add_fences(body: Body, tensors: Iterable[Tensor]) -> bool:
    """Put a fence between each tensor and its readers. Returns whether there was any."""
    fences = {
        tensor: body.add(FENCE, f"{tensor.node}/fence", [tensor], T=body.dtype(tensor)).output
        for tensor in dict.fromkeys(tensors)
    }
    for node in body:
        if node.op != FENCE:
            node.inputs = [fences.get(tensor, tensor) for tensor in node.inputs]
    return bool(fences)


def fence_every_op(graph: Graph) -> None:
    """The last resort: TensorFlow then runs each op that computes floats or flags as it is written."""
    for body in graph.bodies():
        computing = [node for node in body if node.inputs and node.op not in {*RELAY_OPS, FENCE}]
        read = {tensor for node in body for tensor in node.inputs}
        outputs = (Tensor(node.name, port) for node in computing for port in range(len(node.outputs())))
        types = {tensor: body.dtype(tensor) for tensor in outputs if tensor in read}
        add_fences(body, [tensor for tensor, dtype in types.items() if dtype.is_floating or dtype.is_bool])
    graph.prune()  # a tensor that had a fence needs no second one
