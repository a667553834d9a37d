"""Keep the types and shapes that loops and branches declare in step with what they are given."""

import tensorflow as tf

from coldchain.compiler.graph.calls import CASE_OPS, IF_OPS, WHILE_OPS, branches
from coldchain.compiler.graph.model import Body, Graph
from coldchain.compiler.graph.node import Node, Shape, Tensor
from coldchain.compiler.graph.shapes import Shapes, common_shape

_UNKNOWN = tf.TensorShape(None)


def update_types(graph: Graph, body: Body | None = None) -> None:
    """After a tensor has changed its type, carry the new one through everything that only hands it on."""
    body = body or graph.main
    for node in body.in_order():
        if node.op == "Identity":
            node.set(T=body.dtype(node.inputs[0]))
        elif node.op in WHILE_OPS | IF_OPS | CASE_OPS:
            given = [body.dtype(tensor) for tensor in node.inputs[node.op not in WHILE_OPS :]]
            before = [dtype for _, dtype in node.outputs()]
            for name in node.functions():
                function = graph.functions[name]
                for argument, dtype in zip(function.inputs, given, strict=True):
                    if function.nodes[argument].attr("dtype") != dtype:
                        function.nodes[argument].set(dtype=dtype, shape=_UNKNOWN)
                update_types(graph, function)
            if node.op in WHILE_OPS:
                node.set(T=given)
            else:
                node.set(Tin=given, Tout=[function.dtype(Tensor(name)) for name in function.outputs])
            if before != [dtype for _, dtype in node.outputs()]:
                node.set(output_shapes=[_UNKNOWN] * len(before))


def infer_signatures(graph: Graph) -> bool:
    """Give the arguments and results of every loop and branch the most exact shapes that always hold."""
    _infer(graph, graph.main)
    return False


def _infer(graph: Graph, body: Body) -> None:
    shapes = _shapes(graph, body)
    for node in (node for node in body.in_order() if node.functions()):
        declared = node.attr("output_shapes")
        if node.op in WHILE_OPS:
            _declare_results(node, _loop_shapes(graph, node, [shapes[tensor] for tensor in node.inputs]))
        elif node.op in IF_OPS | CASE_OPS:
            given = [shapes[tensor] for tensor in node.inputs[1:]]
            first, *others = (_results(graph, graph.functions[name], given) for name in branches(node))
            for other in others:
                first = list(map(common_shape, first, other))
            _declare_results(node, first)
        if node.attr("output_shapes") != declared:
            shapes = _shapes(graph, body)


def _shapes(graph: Graph, body: Body) -> Shapes:
    """Shapes inferred without the functions, which is much faster: loops and branches declare their results' shapes."""
    return Shapes(Graph(body, producer=graph.producer))


def _loop_shapes(graph: Graph, node: Node, given: list[Shape]) -> list[Shape]:
    """Start from the shapes of the first turn, and loosen them until a turn keeps them."""
    step = graph.functions[node.attr("body")]
    declared = _declared(step)
    given = list(map(_both, given, declared))
    while given != declared:  # what is declared is already known to hold
        trial = Graph(step, graph.functions, producer=graph.producer).copy()
        looser = list(map(_both, map(common_shape, given, _results(trial, trial.main, given)), declared))
        if looser == given:
            break
        given = looser
    for name in node.functions():
        _enter(graph, graph.functions[name], given)
    return given


def _enter(graph: Graph, function: Body, given: list[Shape]) -> None:
    for name, shape, declared in zip(function.inputs, given, _declared(function), strict=True):
        function.nodes[name].set(shape=tf.TensorShape(_both(shape, declared)))
    _infer(graph, function)


def _results(graph: Graph, function: Body, given: list[Shape]) -> list[Shape]:
    _enter(graph, function, given)
    shapes = _shapes(graph, function)
    return [shapes[Tensor(name)] for name in function.outputs]


def _declared(function: Body) -> list[Shape]:
    return [function.nodes[name].attr("shape") for name in function.inputs]


def _declare_results(node: Node, shapes: list[Shape]) -> None:
    declared = node.attr("output_shapes") or [None] * len(shapes)
    node.set(output_shapes=[tf.TensorShape(shape) for shape in map(_both, shapes, declared)])


def _both(first: Shape, second: Shape) -> Shape:
    """What is known of a tensor that fits both."""
    if first is None or second is None or len(first) != len(second):
        return second if first is None else first
    return tuple(other if size is None else size for size, other in zip(first, second, strict=True))
