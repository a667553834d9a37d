"""Rules that keep an op, and put right around it what some runtime makes of it. Each is applied once."""

from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from coldchain.compiler.graph.node import Node
from coldchain.compiler.passes.lowering.rules import Rule, same_op


def _atan2(node: Node, y: Any, x: Any) -> Any:
    """Atan2 that keeps the sign of a zero, which converters lose, and broadcasts, which LiteRT does not."""

    def is_negative(value: Any) -> Any:
        return (value < 0) | (1 / value < 0)

    zero, slope = tf.zeros([], x.dtype), tf.abs(y) / tf.abs(x)
    angle = tf.where(tf.equal(y, 0), zero, tf.atan2(tf.minimum(slope, 1e30), tf.ones_like(slope)))
    angle = tf.where(is_negative(x), np.pi - angle, angle)
    return tf.where(is_negative(y), -angle, angle)


def _integer_sum(node: Node, x: Any, axes: Any) -> Any:
    """Sum the high and low halves apart. ONNX Runtime adds integers as float64, which holds those sums exactly."""
    add = partial(tf.reduce_sum, axis=axes, keepdims=node.attr("keep_dims"))
    if x.dtype != tf.int64:
        return tf.cast(add(tf.cast(x, tf.int64)), tf.int32) if x.dtype == tf.int32 else None
    high = tf.truncatediv(x, tf.constant(2**32, tf.int64))
    return add(high) * 2**32 + add(x - high * 2**32)


def _unsorted_segments(node: Node, data: Any, segments: Any, count: Any) -> Any:
    """The same op, dropping the rows of negative segments and giving a finite value for a segment with no rows."""
    result = same_op(node, data, tf.where(segments < 0, tf.cast(count, segments.dtype), segments), count + 1)[:-1]
    if node.op.endswith("Prod") or not data.dtype.is_floating:
        return result
    return tf.maximum(result, data.dtype.min) if node.op.endswith("Max") else tf.minimum(result, data.dtype.max)


def _sorted_segments(node: Node, data: Any, segments: Any) -> Any:
    """The same op, with zero for a segment that has no rows."""
    sizes = tf.math.segment_sum(tf.ones_like(data, tf.float32), segments)
    return tf.where(sizes > 0, same_op(node, data, segments), tf.zeros([], data.dtype))


def _spread(x: Any, zeros: Any) -> Any:
    """`x` broadcast against `zeros`. TF.js broadcasts a size of one to zero only in arithmetic."""
    return x | tf.cast(zeros, tf.bool) if x.dtype == tf.bool else x + tf.cast(zeros, x.dtype)


def _select(node: Node, *inputs: Any) -> Any:
    if all(x.shape.is_fully_defined() for x in inputs) or inputs[1].dtype == tf.string:
        return None
    first, second, third = (tf.zeros_like(x, tf.int32) for x in inputs)
    zeros = first + second + third
    return tf.where(*(_spread(x, zeros) for x in inputs))


def _broadcast(node: Node, x: Any, shape: Any) -> Any:
    return None if x.dtype == tf.string else _spread(x, tf.zeros(shape, tf.int32))


def _top_k(node: Node, x: Any, count: Any) -> Any:
    """A top-k that is right among minus infinities, where that of TF.js is not."""
    if not x.dtype.is_floating:
        return None
    values, places = tf.math.top_k(
        tf.clip_by_value(x, x.dtype.min, x.dtype.max), count, index_type=node.outputs()[1][1]
    )
    return tf.where(tf.abs(values) < x.dtype.max, values, values * 2), places


def _gather_text(node: Node, x: Any, indices: Any, axis: Any) -> Any:
    """TF.js picks text with GatherNd alone."""
    if x.dtype != tf.string or tf.get_static_value(axis) != 0 or node.attr("batch_dims"):
        return None
    return tf.raw_ops.GatherNd(params=x, indices=tf.expand_dims(indices, -1))


def _tile_flags(node: Node, x: Any, multiples: Any) -> Any:
    """OpenVINO cannot select by flags that were tiled."""
    return tf.not_equal(tf.tile(tf.cast(x, tf.int32), multiples), 0) if x.dtype == tf.bool else None


def _of_floats(rule: Rule) -> Rule:
    return lambda node, *inputs: rule(*inputs) if inputs[0].dtype.is_floating else None


RULES: dict[str, Rule] = {
    "Angle": lambda node, x: _atan2(node, tf.math.imag(x), tf.math.real(x)),
    "Atan2": _atan2,
    "BroadcastTo": _broadcast,
    "GatherV2": _gather_text,
    # OpenVINO takes "greater" for "not at most", which NaN is too.
    "Greater": _of_floats(lambda x, y: tf.less(y, x)),
    "GreaterEqual": _of_floats(lambda x, y: tf.less_equal(y, x)),
    # LiteRT's converter makes the same mistake with a negated comparison.
    "LogicalNot": lambda node, x: tf.equal(tf.cast(x, tf.int32), 0),
    "SegmentMax": _sorted_segments,
    "SegmentMin": _sorted_segments,
    "SelectV2": _select,
    "Sum": _integer_sum,
    "Tile": _tile_flags,
    "TopKV2": _top_k,
    "UnsortedSegmentMax": _unsorted_segments,
    "UnsortedSegmentMin": _unsorted_segments,
    "UnsortedSegmentProd": _unsorted_segments,
}
