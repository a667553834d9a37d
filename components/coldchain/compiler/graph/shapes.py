"""Static shapes, as TensorFlow infers them from the shapes of a body's inputs."""

from collections.abc import Iterator
from functools import lru_cache

import tensorflow as tf

from coldchain.compiler.graph.graphdef import to_graph_def
from coldchain.compiler.graph.model import Body, Graph
from coldchain.compiler.graph.node import Node, Shape, Tensor

# Shape inference reads the values of small constants only, so the weights are left out.
_LARGEST_CONSTANT = 256


class Shapes:
    """Look up `shapes[tensor]`. Inference runs on first use, so make a new one after changing what a body computes."""

    def __init__(self, graph: Graph, body: Body | None = None) -> None:
        self._graph = Graph((body or graph.main).copy(), graph.functions, producer=graph.producer)
        self._imported: tf.Graph | None = None

    def __getitem__(self, tensor: Tensor) -> Shape:
        if self._imported is None:
            if not any(node.functions() for node in self._graph.main):
                self._graph.functions = {}
            graph_def = to_graph_def(self._graph, largest_constant=_LARGEST_CONSTANT)
            self._imported = _inferred(graph_def.SerializeToString(deterministic=True))
        if tensor.node not in self._graph.main.nodes:
            return None
        shape = self._imported.get_tensor_by_name(str(tensor)).shape
        return None if shape.rank is None else tuple(shape.as_list())


@lru_cache(maxsize=8)  # one pass after another asks about a body that has not changed
def _inferred(graph_def: bytes) -> tf.Graph:
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(graph_def), name="")
    return graph


def nodes_with_shapes(graph: Graph) -> Iterator[tuple[Body, Node, Shapes]]:
    """Every node, with its body and the shapes that the body had when the walk reached it."""
    for body in graph.bodies():
        shapes = Shapes(graph, body)
        yield from ((body, node, shapes) for node in body)


def common_shape(first: Shape, second: Shape) -> Shape:
    """The most exact shape that both fit."""
    if first is None or second is None or len(first) != len(second):
        return None
    return tuple(size if size == other else None for size, other in zip(first, second, strict=True))
