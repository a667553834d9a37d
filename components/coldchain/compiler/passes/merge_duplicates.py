"""Compute each common subexpression once, and store each constant once.

Stateful ops stay apart, since two random draws are not one. So do the ops of TF1 control flow, calls, and tensor lists,
which converters recognise by their form.
"""

import zlib
from collections.abc import Hashable

import numpy as np
import tensorflow as tf

from coldchain.compiler.graph.flow import RELAY_OPS
from coldchain.compiler.graph.graphdef import is_stateful
from coldchain.compiler.graph.model import Body, Graph
from coldchain.compiler.graph.node import Node, Tensor
from coldchain.compiler.graph.weights import raw

_PART_BYTES = 1 << 20


def merge_duplicates(graph: Graph) -> bool:
    return any([_merge(graph, body) for body in graph.bodies()])  # noqa: C419 - every body must be visited


def _merge(graph: Graph, body: Body) -> bool:
    boundary = body.boundary
    firsts: dict[Hashable, Node] = {}
    same: dict[str, str] = {}
    tensors: dict[Tensor, Tensor] = {}
    for node in body.in_order():
        if node.name in boundary or node.op in RELAY_OPS or node.op in ("LoopCond", "NoOp") or node.functions():
            continue
        if is_stateful(node, graph) or any(dtype == tf.variant for _, dtype in node.outputs()):
            continue
        inputs = tuple(tensors.get(tensor, tensor) for tensor in node.inputs)
        after = frozenset(same.get(name, name) for name in node.after)
        attrs = tuple((name, node.attrs[name].SerializeToString(deterministic=True)) for name in sorted(node.attrs))
        first = firsts.setdefault((node.op, inputs, after, attrs, _fingerprint(node)), node)
        if first is not node and _same_value(first, node):
            same[node.name] = first.name
            tensors |= {Tensor(node.name, port): Tensor(first.name, port) for port in range(len(node.outputs()))}
    body.redirect(tensors, same)
    return bool(same)


def _fingerprint(node: Node) -> Hashable:
    """A hash of a constant's shape and first elements, so that most weights need not be read through."""
    if node.value is None:
        return None
    start = node.value.flat[:64]
    return node.value.shape, tuple(start) if node.value.dtype == object else zlib.crc32(start.tobytes())


def _same_value(first: Node, second: Node) -> bool:
    if first.value is None or second.value is None:
        return True
    if first.value.dtype == object:
        return np.array_equal(first.value, second.value)
    if first.value is second.value:
        return True
    # By bytes, so that -0.0 is not 0.0 and NaN is NaN.
    ours, theirs = raw(first.value), raw(second.value)
    parts = (slice(start, start + _PART_BYTES) for start in range(0, len(ours), _PART_BYTES))
    return all(bytes(ours[part]) == bytes(theirs[part]) for part in parts)
