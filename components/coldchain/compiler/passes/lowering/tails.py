"""Keep the small values of saturating functions, where they matter.

Runtimes compute a sigmoid, an error function or a softplus to within about 1e-7, which is fast and good enough inside
a network. But far out in the tail that is all of the value, and it shows in an output, a logarithm or a quotient.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from coldchain.compiler.graph.model import Body, Graph
from coldchain.compiler.graph.node import Node
from coldchain.compiler.passes.lowering.decompositions.accurate import erf, erfc, sigmoid, softplus
from coldchain.compiler.passes.lowering.rules import Rule, apply_rules

_RULES: dict[str, Rule] = {
    "Sigmoid": lambda node, x: sigmoid(x),
    "Erf": lambda node, x: erf(x),
    "Erfc": lambda node, x: erfc(x),
    "Softplus": lambda node, x: softplus(x),
}
_LAYERS = ("MatMul", "Conv", "Einsum", "Pool", "LSTM", "While")
_SUMS = ("Add", "AddV2", "AddN", "Sub")


def exact_tails(*ops: str) -> Callable[[Graph], bool]:
    """The pass for a runtime that approximates `ops`."""

    def tails(graph: Graph) -> bool:
        exposed = {id(node) for body in graph.bodies() for node in _exposed(body, body is graph.main, ops)}
        chosen = {op: _RULES[op] for op in ops} | {"Log": _flushed_log}
        return apply_rules(graph, chosen, lambda body, node: id(node) in exposed or _takes_denormals(body, node))

    return tails


def _exposed(body: Body, is_main: bool, ops: tuple[str, ...]) -> Iterator[Node]:
    """The nodes whose result is seen before a layer, a sum or a gate has blended it with other values."""
    has_layers = any(word in node.op for node in body for word in _LAYERS)

    def unblended(node: Node) -> list[str]:
        varying = [body.nodes[x.node] for x in node.inputs if body.constant(x) is None and body.dtype(x).is_floating]
        gates = node.op == "Mul" and any(other.op != "Sigmoid" for other in varying)
        if any(word in node.op for word in _LAYERS) or (len(varying) > 1 and (gates or node.op in _SUMS)):
            return []
        return [other.name for other in varying]

    watchers = [node.name for node in body if node.op in ("Log", "Reciprocal", "ArgMax", "ArgMin", "TopKV2")]
    seen = body.ancestors([*watchers, *(body.outputs if is_main or not has_layers else ())], unblended)
    return (node for node in body if node.name in seen and node.op in ops)


def _takes_denormals(body: Body, node: Node) -> bool:
    return node.op == "Log" and body.nodes[node.inputs[0].node].op in ("Softmax", "Exp", "Sigmoid")


def _flushed_log(node: Node, x: Any) -> Any:
    """A logarithm that takes subnormal floats for zero, as TensorFlow does and a runtime may not."""
    if x.dtype != tf.float32:
        return None
    return tf.math.log(tf.where(x < np.finfo(np.float32).tiny, 0.0, x))
