"""Rules: rewrites that are written as ordinary TensorFlow code. They assume a graph with no control inputs."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from coldchain.compiler.graph.graphdef import from_graph_def
from coldchain.compiler.graph.model import Body, Graph
from coldchain.compiler.graph.node import Node, Tensor
from coldchain.compiler.graph.shapes import Shapes
from coldchain.compiler.passes.lowering.functions import inline

Rule = Callable[..., Any]
"""Takes a node and its inputs as TensorFlow tensors, and returns its new output or outputs, or None to leave it."""

_LARGEST_VISIBLE_CONSTANT = 256


def apply_rules(graph: Graph, rules: Mapping[str, Rule], only: Callable[[Body, Node], bool] | None = None) -> bool:
    """Replace each node whose op has a rule by what the rule builds, or `only` some of them."""
    changed = False
    for body in graph.bodies():
        nodes = [node for node in body if node.op in rules and (only is None or only(body, node))]
        shapes = Shapes(graph, body)
        moved: dict[Tensor, Tensor] = {}
        for node in nodes:
            results = build(graph, body, node.name, lambda *inputs: rules[node.op](node, *inputs), node.inputs, shapes)  # noqa: B023
            moved |= {Tensor(node.name, port): result for port, result in enumerate(results)}
        body.redirect(moved)
        changed |= bool(moved)
    return changed


def build(
    graph: Graph,
    body: Body,
    scope: str,
    code: Callable[..., Any],
    inputs: Sequence[Tensor],
    shapes: Shapes,
    specs: Mapping[int, Any] | None = None,
) -> list[Tensor]:
    """Add to `body` what the TensorFlow function `code` makes of `inputs`. It sees the values of small constants.

    `specs` gives the type and shape of inputs, by position, where they are about to change.
    """
    specs = specs or {}
    with tf.Graph().as_default() as traced:
        given = [
            tf.compat.v1.placeholder(specs[i].dtype, specs[i].shape) if i in specs else _stand_in(body, tensor, shapes)
            for i, tensor in enumerate(inputs)
        ]
        results = code(*given)
        if results is None:
            return []
        outputs = [tf.identity(result).op.name for result in tf.nest.flatten(results)]
    fragment = from_graph_def(traced.as_graph_def())
    fragment.main.inputs, fragment.main.outputs = [tensor.op.name for tensor in given], outputs
    for node in fragment.nodes():
        node.after = []
    fragment.prune()
    return inline(graph, body, fragment.main, inputs, scope, fragment.functions)


def _stand_in(body: Body, tensor: Tensor, shapes: Shapes) -> Any:
    value = body.constant(tensor)
    if value is not None and value.size <= _LARGEST_VISIBLE_CONSTANT:
        return tf.constant(value, body.dtype(tensor))
    return tf.compat.v1.placeholder(body.dtype(tensor), shapes[tensor])


def same_op(node: Node, *inputs: Any, **attrs: Any) -> Any:
    """In a rule: the result of `node`'s op on other inputs, with some attributes changed."""
    changed = node.copy().set(**attrs).attrs
    return tf.compat.v1.get_default_graph().create_op(node.op, list(inputs), attrs=changed).outputs[0]
