"""A body as TensorFlow's remapper will see it: with constants folded, and without the ops that only hand a value on."""

from collections.abc import Collection

from coldchain.compiler.graph.evaluate import computed
from coldchain.compiler.graph.matching import producer
from coldchain.compiler.graph.model import Body, Graph
from coldchain.compiler.graph.node import Node, Tensor
from coldchain.compiler.graph.shapes import Shapes
from coldchain.runtimes.arrays import Array

SUMS = ("Add", "AddV2")
SCALINGS = ("Mul", "RealDiv", "Div")
ARITHMETIC = (*SUMS, *SCALINGS, "Sub", "Neg", "Square", "Pow")
_DROPPED = ("Identity", "StopGradient", "PreventGradient")


class View:
    def __init__(self, graph: Graph, body: Body) -> None:
        self._graph, self._body, self._consumers = graph, body, body.consumers()
        self._varying = body.descendants(node.name for node in body if not node.inputs and node.value is None)
        self._varying |= body.descendants(node.name for node in body if node.op.endswith("Merge"))
        self.shapes = Shapes(graph, body)

    def inputs(self, node: Node) -> list[Tensor]:
        return [producer(self._body, tensor, _DROPPED) for tensor in node.inputs]

    def maker(self, tensor: Tensor) -> Node:
        return self._body.nodes[tensor.node]

    def makers(self, node: Node, ops: Collection[str]) -> list[Node]:
        """The nodes of `ops` that `node` reads."""
        return [self.maker(tensor) for tensor in self.inputs(node) if self.maker(tensor).op in ops]

    def readers(self, node: Node, ops: Collection[str]) -> list[Node]:
        """The nodes of `ops` that read `node`."""
        direct = self._consumers[node.name]
        onward = [reader for item in direct if item.op in _DROPPED for reader in self.readers(item, ops)]
        return [item for item in direct if item.op in ops] + onward

    def before(self, node: Node, ops: Collection[str], steps: int) -> list[Node]:
        """The nodes up to `steps` back from `node`, going through `ops` alone."""
        found = self.makers(node, ops) if steps else []
        return found + [earlier for item in found for earlier in self.before(item, ops, steps - 1)]

    def after(self, node: Node, ops: Collection[str], steps: int) -> list[Node]:
        found = self.readers(node, ops) if steps else []
        return found + [later for item in found for later in self.after(item, ops, steps - 1)]

    def constant(self, tensor: Tensor) -> Array | None:
        if (value := self._body.constant(tensor)) is not None or tensor.node in self._varying:
            return value
        values = computed(self._graph, self._body, {}, [tensor])
        return values[0] if values else None

    def may_be_mistaken(self, tensor: Tensor) -> bool:
        """Fused kernels often get a node's first output, whichever was read. In a branch, an argument is a second."""
        return tensor.port > 0 or (self._body is not self._graph.main and tensor.node in self._body.inputs)
