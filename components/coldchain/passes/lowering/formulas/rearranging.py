"""Formulas for ops that pick, mask or move the items of a tensor."""

from typing import Any

import tensorflow as tf

from coldchain.graph.node import Node
from coldchain.passes.lowering.rules import Rule, sizes_of


def _select(node: Node, condition: Any, then: Any, otherwise: Any) -> Any:
    """Select, unlike SelectV2, matches a vector of conditions with the rows."""
    ranks = [tensor.shape.rank for tensor in (then, otherwise) if tensor.shape.rank is not None]
    if condition.shape.rank is None or (condition.shape.rank == 1 and not ranks):
        return None
    if condition.shape.rank == 1 and ranks[0] > 1:
        condition = tf.reshape(condition, [-1, *[1] * (ranks[0] - 1)])
    return tf.where(condition, then, otherwise)


def _one_hot(node: Node, indices: Any, depth: Any, on: Any, off: Any) -> Any:
    """An index that is negative or too large matches nothing. ONNX counts a negative one from the end."""
    axis = node.attr("axis")
    if axis != -1 and indices.shape.rank is None:
        return None
    places = tf.reshape(tf.range(depth), [-1, *[1] * (0 if axis == -1 else indices.shape.rank - axis)])
    return tf.where(tf.equal(tf.expand_dims(tf.cast(indices, tf.int32), axis), places), on, off)


def _reverse_sequence(node: Node, x: Any, lengths: Any) -> Any:
    if x.shape.rank is None:
        return None
    order = [node.attr("batch_dim"), node.attr("seq_dim")]
    order += [axis for axis in range(x.shape.rank) if axis not in order]
    rows = tf.transpose(x, order)
    batch, steps, *rest = sizes_of(rows)
    step, length = tf.range(steps)[None], tf.cast(lengths, tf.int32)[:, None]
    source = tf.where(step < length, length - 1 - step, step) + tf.range(batch)[:, None] * steps
    turned = tf.gather(tf.reshape(rows, [batch * steps, *rest]), source)
    return tf.transpose(turned, [order.index(axis) for axis in range(len(order))])


def _reverse(node: Node, x: Any, axes: Any) -> Any:
    """tf2onnx asks for the tensor's shape and builds a ReverseSequence, where one Gather will do."""
    if (known := tf.get_static_value(axes)) is None or x.shape.rank is None:
        return None
    for axis in known.ravel().tolist():
        x = tf.gather(x, sizes_of(x)[axis] - 1 - tf.range(sizes_of(x)[axis]), axis=axis)
    return x


def _strided_slice(node: Node, x: Any, begin: Any, end: Any, strides: Any) -> Any:
    """Taking one item of the first axis is a Gather."""
    start = tf.get_static_value(begin)
    masks = [node.attr(f"{name}_mask") for name in ("shrink_axis", "begin", "ellipsis", "new_axis")]
    if start is None or start.shape != (1,) or masks != [1, 0, 0, 0] or not x.shape.rank or not x.shape[0]:
        return None
    return tf.squeeze(x, 0) if x.shape[0] == 1 else tf.gather(x, start[0] % x.shape[0])


def _roll(node: Node, x: Any, shifts: Any, axes: Any) -> Any:
    if (known := tf.get_static_value(axes)) is None or x.shape.rank is None:
        return None
    for index, axis in enumerate(known.ravel().tolist()):
        size, shift = sizes_of(x)[axis], tf.cast(tf.reshape(shifts, [-1])[index], tf.int32)
        x = tf.gather(x, (tf.range(size) - shift) % size, axis=axis)
    return x


def _above_diagonal(rows: Any, columns: Any) -> Any:
    return tf.range(columns) - tf.expand_dims(tf.range(rows), 1)


def _band(node: Node, x: Any, lower: Any, upper: Any) -> Any:
    if x.shape.rank is None:
        return None
    offset = _above_diagonal(*sizes_of(x)[-2:])
    lower, upper = (tf.where(limit < 0, tf.int32.max, tf.cast(limit, tf.int32)) for limit in (lower, upper))
    return tf.where((-offset <= lower) & (offset <= upper), x, tf.zeros([], x.dtype))


def _diagonal(node: Node, x: Any, offset: Any, rows: Any, columns: Any, padding: Any) -> Any:
    if x.shape.rank is None or any(
        tf.get_static_value(item) != usual for item, usual in ((offset, 0), (rows, -1), (columns, -1))
    ):
        return None
    size = sizes_of(x)[-1]
    return tf.where(tf.equal(_above_diagonal(size, size), 0), tf.expand_dims(x, -1), padding)


RULES: dict[str, Rule] = {
    "EnsureShape": lambda node, x: x,
    "MatrixBandPart": _band,
    "MatrixDiagV3": _diagonal,
    "OneHot": _one_hot,
    "PlaceholderWithDefault": lambda node, x: x,
    "ReverseSequence": _reverse_sequence,
    "ReverseV2": _reverse,
    "Roll": _roll,
    "Select": _select,
    "StridedSlice": _strided_slice,
}
