"""Decompositions of ops that pick, mask or move the items of a tensor."""

from typing import Any

import numpy as np
import tensorflow as tf

from coldchain.compiler.graph.fragments import sizes_of
from coldchain.compiler.graph.node import Node
from coldchain.compiler.passes.lowering.decompositions.sampling import clamped_slice
from coldchain.compiler.passes.lowering.rules import Rule, same_op


def _unchanged(node: Node, x: Any) -> Any:
    return x


def _shapes(node: Node, *inputs: Any) -> Any:
    return [tf.shape(x, node.attr("out_type")) for x in inputs]


def _select(node: Node, condition: Any, then: Any, otherwise: Any) -> Any:
    """Select as SelectV2, which does not match a vector of conditions with the rows by itself."""
    ranks = [tensor.shape.rank for tensor in (then, otherwise) if tensor.shape.rank is not None]
    if condition.shape.rank is None or (condition.shape.rank == 1 and not ranks):
        return None
    if condition.shape.rank == 1 and ranks[0] > 1:
        condition = tf.reshape(condition, [-1, *[1] * (ranks[0] - 1)])
    return tf.where(condition, then, otherwise)


def narrowed_ids(ids: Any) -> Any:
    """As int32, with -1 for any that int32 cannot hold."""
    return tf.cast(tf.where((ids >= 0) & (ids < 2**31 - 1), ids, -1) if ids.dtype == tf.int64 else ids, tf.int32)


def _one_hot(node: Node, indices: Any, depth: Any, on: Any, off: Any) -> Any:
    """OneHot as a comparison, where an index out of range matches nothing. ONNX counts a negative one from the end."""
    axis = node.attr("axis")
    if axis != -1 and indices.shape.rank is None:
        return None
    places = tf.reshape(tf.range(depth), [-1, *[1] * (0 if axis == -1 else indices.shape.rank - axis)])
    return tf.where(tf.equal(tf.expand_dims(narrowed_ids(indices), axis), places), on, off)


def _gather(node: Node, x: Any, indices: Any, axis: Any) -> Any:
    """The same gather with a positive axis, since with batch axes tf2onnx cannot count from the end."""
    known, batch = tf.get_static_value(axis), node.attr("batch_dims")
    if not batch or known is None or min(known, batch) >= 0 or x.shape.rank is None or not indices.shape.rank:
        return None
    front = tf.constant(known % x.shape.rank, axis.dtype)
    return same_op(node, x, indices, front, batch_dims=batch + indices.shape.rank * (batch < 0))


def _split(node: Node, x: Any, sizes: Any, axis: Any) -> Any:
    """The same split, with the size that is given as -1 worked out."""
    known, along = tf.get_static_value(sizes), tf.get_static_value(axis)
    if known is None or -1 not in known or along is None or x.shape.rank is None:
        return None
    rest = tf.cast(sizes_of(x)[along], sizes.dtype) - (known.sum() + 1)
    return tf.split(x, tf.where(known < 0, rest, sizes), axis, len(known))


def _broadcast_shape(node: Node, *shapes: Any) -> Any:
    if not all(shape.shape.is_fully_defined() for shape in shapes):
        return None
    rank = max(shape.shape[0] for shape in shapes)
    first, second = (tf.concat([tf.ones([rank - shape.shape[0]], shape.dtype), shape], 0) for shape in shapes)
    return tf.where(tf.equal(first, 1), second, first)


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
    """A reversal as a Gather. tf2onnx would ask for the tensor's shape and build a ReverseSequence."""
    if (known := tf.get_static_value(axes)) is None or x.shape.rank is None:
        return None
    for axis in known.ravel().tolist():
        x = tf.gather(x, sizes_of(x)[axis] - 1 - tf.range(sizes_of(x)[axis]), axis=axis)
    return x


def _strided_slice(node: Node, x: Any, begin: Any, end: Any, strides: Any) -> Any:
    """Striding, dropping axes and adding them are done one at a time. Taking one item of the first axis is a Gather."""
    idle_ellipsis = node.attr("ellipsis_mask") and x.shape.rank is not None and begin.shape == [x.shape.rank + 1]
    if node.attr("new_axis_mask") or idle_ellipsis:
        return _without_new_axes(node, x, begin, end, strides)
    if node.attr("shrink_axis_mask") and np.any(tf.get_static_value(strides) != 1):
        return _stride_then_shrink(node, x, begin, end, strides)
    if (clamped := clamped_slice(node, x, begin, end, strides)) is not None:
        return clamped
    masks = [node.attr(f"{name}_mask") for name in ("shrink_axis", "begin", "ellipsis")]
    if begin.shape != [1] or masks != [1, 0, 0] or not x.shape.rank or not x.shape[0]:
        return None
    if x.dtype == tf.string:  # TF.js gathers no text
        return None
    if (known := tf.get_static_value(begin)) is None:
        return tf.gather(x, tf.reshape(tf.where(begin < 0, begin + x.shape[0], begin), []))
    return tf.squeeze(x, 0) if x.shape[0] == 1 else tf.gather(x, known[0] % x.shape[0])


def _stride_then_shrink(node: Node, x: Any, begin: Any, end: Any, strides: Any) -> Any:
    """A masked start is set to zero, since tf2onnx reads it all the same."""
    if (count := strides.shape.num_elements()) is None:
        return None
    dropped = node.attr("shrink_axis_mask")
    drops = tf.constant([dropped >> index & 1 for index in range(count)], strides.dtype)
    whole = {mask: node.attr(mask) | dropped for mask in ("begin_mask", "end_mask")}
    strided = same_op(node, x, begin * (1 - drops), end, strides * (1 - drops) + drops, shrink_axis_mask=0, **whole)
    others = (1 << count) - 1 - dropped
    return same_op(node, strided, begin * drops, end, tf.ones_like(strides), begin_mask=others, end_mask=others)


def _without_new_axes(node: Node, x: Any, *bounds: Any) -> Any:
    """An ellipsis that stands for no axis goes too."""
    if x.shape.rank is None or (count := bounds[0].shape.num_elements()) is None:
        return None
    kinds = ("begin", "end", "ellipsis", "shrink_axis", "new_axis")
    flags = {kind: [node.attr(f"{kind}_mask") >> index & 1 for index in range(count)] for kind in kinds}
    named = [index for index in range(count) if not flags["ellipsis"][index] and not flags["new_axis"][index]]
    unnamed = x.shape.rank - len(named)
    kept = [index for index in range(count) if index in named or (unnamed and flags["ellipsis"][index])]
    masks = {f"{kind}_mask": sum(flags[kind][old] << new for new, old in enumerate(kept)) for kind in kinds[:-1]}
    result = same_op(node, x, *(tf.gather(item, kept) for item in bounds), new_axis_mask=0, **masks) if kept else x
    axis = 0
    for index in range(count):
        if flags["ellipsis"][index]:
            axis += unnamed
        elif flags["new_axis"][index]:
            result, axis = tf.expand_dims(result, axis), axis + 1
        else:
            axis += not flags["shrink_axis"][index]
    return result


def _update_slice(node: Node, x: Any, update: Any, starts: Any) -> Any:
    """As in XLA, a start is moved until the update fits."""
    if x.shape.rank is None or update.shape.rank is None:
        return None
    inside = tf.constant(True)
    for axis, (whole, part) in enumerate(zip(sizes_of(x), sizes_of(update), strict=True)):
        if x.shape[axis] is None or x.shape[axis] != update.shape[axis]:
            place = tf.range(whole) - tf.maximum(tf.minimum(tf.cast(starts[axis], tf.int32), whole - part), 0)
            update = tf.gather(update, tf.maximum(tf.minimum(place, part - 1), 0), axis=axis)
            inside &= tf.reshape((place >= 0) & (place < part), [-1, *[1] * (x.shape.rank - axis - 1)])
    return tf.where(inside, update, x)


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


def _diagonal_part(node: Node, x: Any, offset: Any, padding: Any) -> Any:
    if x.shape.rank is None or np.any(tf.get_static_value(offset) != 0):
        return None
    *outer, rows, columns = sizes_of(x)
    places = tf.range(tf.minimum(rows, columns)) * (columns + 1)
    return tf.gather(tf.reshape(x, [*outer, rows * columns]), places, axis=len(outer))


def _old_diagonal(node: Node, x: Any) -> Any:
    return tf.linalg.diag(x) if node.op == "MatrixDiag" else tf.linalg.diag_part(x)


def _set_diagonal(node: Node, x: Any, diagonal: Any, offset: Any) -> Any:
    if x.shape.rank is None or diagonal.shape.rank is None or np.any(tf.get_static_value(offset) != 0):
        return None
    rows, columns = sizes_of(x)[-2:]
    by_row = tf.gather(diagonal, tf.minimum(tf.range(rows), columns - 1), axis=x.shape.rank - 2)
    return tf.where(tf.equal(_above_diagonal(rows, columns), 0), tf.expand_dims(by_row, -1), x)


RULES: dict[str, Rule] = {
    "BroadcastArgs": _broadcast_shape,
    "EnsureShape": _unchanged,
    "GatherV2": _gather,
    "MatrixBandPart": _band,
    "MatrixDiag": _old_diagonal,
    "MatrixDiagPart": _old_diagonal,
    "MatrixDiagPartV3": _diagonal_part,
    "MatrixDiagV3": _diagonal,
    "MatrixSetDiagV3": _set_diagonal,
    "OneHot": _one_hot,
    "PlaceholderWithDefault": _unchanged,
    "ReverseSequence": _reverse_sequence,
    "ReverseV2": _reverse,
    "Roll": _roll,
    "Snapshot": _unchanged,
    "Select": _select,
    "ShapeN": _shapes,
    "SplitV": _split,
    "StridedSlice": _strided_slice,
    "XlaDynamicUpdateSlice": _update_slice,
}
