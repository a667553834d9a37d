"""Empty tensors: a batch of no rows, a sequence of no steps, or a selection of nothing."""

from functools import partial
from operator import or_
from typing import Any

import numpy as np
import tensorflow as tf

from coldchain.compiler.graph.flow import Place
from coldchain.compiler.graph.node import Node, Tensor
from coldchain.compiler.targets.domain.analysis import SIZE_OPS, propagate
from coldchain.compiler.targets.domain.conditions import Conditions

SELECTING_OPS = frozenset(
    {"Where", "DynamicPartition", "ListDiff", "NonMaxSuppression", *(f"NonMaxSuppressionV{n}" for n in range(2, 6))}
)
"""How many items these give depends on the values that they get."""
_SELECTION = ""
_NEEDING_FINITE = ("MatMul", "Conv", "Einsum", "Softmax", "Arg", "TopK", "Relu")


def limit_empty_tensors(conditions: Conditions) -> None:
    flow = conditions.flow

    def causes(place: Place, node: Node, inputs: list[frozenset[str]]) -> frozenset[str]:
        """The inputs whose being empty, and `_SELECTION` if a selection's being so, could make this tensor empty."""
        found = frozenset[str]().union(*inputs)
        if node.op in SELECTING_OPS:
            return frozenset([_SELECTION])
        return found if not found or node.op in SIZE_OPS or _is_dynamic(conditions, place) else frozenset()

    given = {name: frozenset([name] * _is_dynamic(conditions, Place("", Tensor(name)))) for name in conditions.inputs}
    fragile = [(scope, node) for scope, node in conditions.nodes() if _fails_on_empty(conditions, scope, node)]
    facts = propagate(flow, given, causes, or_, frozenset([*given, _SELECTION])) if fragile else {}
    for scope, node in fragile:
        for tensor in (x for x in node.inputs if _is_dynamic(conditions, Place(scope, x))):
            for cause in facts[Place(scope, tensor)]:
                if cause == _SELECTION:
                    conditions.require(scope, node, [tensor], "gets no empty tensor", _is_empty)
                else:
                    conditions.limit(Place("", Tensor(cause)), takes_empty=False)
    for scope, node in conditions.nodes():
        if _may_reduce_nothing(conditions, scope, node) and not _fails_on_empty(conditions, scope, node):
            conditions.mend(scope, node, partial(_reduced_from_nothing, node.op))
        elif _may_average_no_window(conditions, scope, node):
            smaller = partial(_is_smaller, [0, *node.attr("ksize")[1:]])
            conditions.require(scope, node, node.inputs, "gets at least one whole window", smaller)


def _may_average_no_window(conditions: Conditions, scope: str, node: Node) -> bool:
    unpadded = node.op in ("AvgPool", "AvgPool3D") and node.attr("padding") == "VALID"
    return unpadded and None in (conditions.shapes(scope)[node.inputs[0]] or (None,) * 2)[1:]


def _fails_on_empty(conditions: Conditions, scope: str, node: Node) -> bool:
    """Reducing nothing gives NaN or an extreme value, which a layer cannot take, nor a runtime without int64."""
    if not _may_reduce_nothing(conditions, scope, node):
        return node.op in conditions.quirks.fails_on_empty
    if not node.attr("T") or not node.attr("T").is_floating:
        return node.attr("T") == tf.int64 and not conditions.quirks.has_int64
    body = conditions.flow.bodies[scope]
    later = (body.nodes[name] for name in body.descendants([node.name]))
    return any(other.functions() or any(word in other.op for word in _NEEDING_FINITE) for other in later)


def _is_dynamic(conditions: Conditions, place: Place) -> bool:
    shape = conditions.shapes(place.scope)[place.tensor]
    return shape is None or None in shape or conditions.flow.bodies[place.scope].dtype(place.tensor) == tf.variant


def _may_reduce_nothing(conditions: Conditions, scope: str, node: Node) -> bool:
    if node.op not in ("Max", "Min", "All") and not (node.op == "Mean" and node.attr("T").is_floating):
        return False
    shape, axes = conditions.shapes(scope)[node.inputs[0]], conditions.flow.constant(Place(scope, node.inputs[1]))
    return shape is None or axes is None or any(not shape[axis] for axis in axes.ravel())


def _reduced_from_nothing(op: str, result: Any, x: Any, axes: Any) -> Any:
    """If there are results although `x` is empty, each is made of no items. Runtimes differ in what that gives."""
    if op == "All":
        return result | _is_empty(x)
    if x.dtype.is_floating:
        value = {"Max": -np.inf, "Min": np.inf, "Mean": np.nan}[op]
    else:
        value = x.dtype.min if op == "Max" else x.dtype.max
    return tf.where(_is_empty(x), tf.constant(value, x.dtype), result)


def _is_empty(x: Any) -> Any:
    return tf.equal(tf.size(x), 0)


def _is_smaller(window: list[int], x: Any) -> Any:
    return tf.shape(x) < window
