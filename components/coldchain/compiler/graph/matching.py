"""Looking back from a tensor to what makes it, in order to recognise a pattern."""

from coldchain.compiler.graph.model import Body
from coldchain.compiler.graph.node import Tensor


def producer(body: Body, tensor: Tensor, through: tuple[str, ...] = ("Identity",)) -> Tensor:
    """`tensor`, traced back through the ops that only hand it on."""
    while body.nodes[tensor.node].op in through:
        tensor = body.nodes[tensor.node].inputs[0]
    return tensor


def operands(body: Body, tensor: Tensor, *ops: str) -> list[Tensor]:
    """The inputs of the node that makes `tensor` if it is one of `ops`, and otherwise none."""
    node = body.nodes[tensor.node]
    return list(node.inputs) if node.op in ops else []
