"""Decompositions of the ops that sort values into places: partitions, segments, sparse products and buckets."""

from functools import reduce
from operator import mul
from typing import Any

import numpy as np
import tensorflow as tf

from coldchain.compiler.graph.fragments import sizes_of
from coldchain.compiler.graph.node import Node
from coldchain.compiler.passes.lowering.decompositions.rearranging import narrowed_ids
from coldchain.compiler.passes.lowering.rules import Rule


def _column(vector: Any, like: Any) -> Any:
    """`vector`, shaped to broadcast along the first axis of `like`."""
    return tf.reshape(vector, [-1, *[1] * (like.shape.rank - 1)])


def _partition(node: Node, data: Any, parts: Any) -> Any:
    if parts.shape.rank != 1:
        return None
    numbers = range(node.attr("num_partitions"))
    return [tf.gather(data, tf.reshape(tf.where(tf.equal(parts, number)), [-1])) for number in numbers]


def _stitch(node: Node, *inputs: Any) -> Any:
    """A stitch as a gather, if its places are known and all different, or the op is parallel and promises no order."""
    places, parts = inputs[: len(inputs) // 2], inputs[len(inputs) // 2 :]
    if any(item.shape.rank != 1 for item in places) or any(part.shape.rank is None for part in parts):
        return None
    rows = tf.concat([part for part in parts if part.shape[0] != 0] or parts, 0)
    known = [tf.get_static_value(item) for item in places]
    if all(item is not None for item in known):
        joined = np.concatenate(known)
        return tf.gather(rows, np.argsort(joined)) if sorted(joined) == list(range(len(joined))) else None
    if node.op != "ParallelDynamicStitch":
        return None
    joined = tf.concat(places, 0)
    return tf.gather(rows, tf.math.top_k(-joined, tf.size(joined)).indices)


def _sparse_segments(node: Node, data: Any, indices: Any, segments: Any, count: Any = None) -> Any:
    return _segments(node, tf.gather(data, indices), segments, count)


def _segments(node: Node, data: Any, segments: Any, count: Any = None) -> Any:
    if data.shape.rank is None:
        return None
    segments = tf.cast(tf.reshape(segments, [-1]), tf.int32)
    count = tf.reduce_max(tf.concat([segments, [-1]], 0)) + 1 if count is None else tf.cast(count, tf.int32)
    sums = tf.math.unsorted_segment_sum(data, segments, count)
    if "Sum" in node.op:
        return sums
    sizes = tf.maximum(tf.math.unsorted_segment_sum(tf.ones_like(segments, data.dtype), segments, count), 1)
    return sums / _column(tf.sqrt(sizes) if "SqrtN" in node.op else sizes, data)


def _unsorted_sum(node: Node, data: Any, segments: Any, count: Any) -> Any:
    """The sums as a ScatterNd, which adds what falls on one place. Negative segments go to a place that is cut off."""
    if segments.shape.rank != 1 or data.shape.rank is None:
        return None
    places = tf.maximum(tf.cast(segments, tf.int32), -1)[:, None] + 1
    return tf.scatter_nd(places, data, [tf.cast(count, tf.int32) + 1, *sizes_of(data)[1:]])[1:]


def _scatter(node: Node, places: Any, values: Any, shape: Any) -> Any:
    """A scatter that adds the values that fall on one place, as TensorFlow does. Converters keep the last."""
    return None if values.dtype == tf.bool else tf.tensor_scatter_nd_add(tf.zeros(shape, values.dtype), places, values)


def _sparse_product(node: Node, indices: Any, values: Any, shape: Any, dense: Any) -> Any:
    row, column = (1, 0) if node.attr("adjoint_a") else (0, 1)
    indices = tf.cast(tf.reshape(indices, [-1, 2]), tf.int32)
    terms = tf.gather(tf.transpose(dense) if node.attr("adjoint_b") else dense, indices[:, column])
    return tf.math.unsorted_segment_sum(
        terms * tf.reshape(values, [-1, 1]), indices[:, row], tf.cast(shape[row], tf.int32)
    )


def _sparse_to_dense(node: Node, indices: Any, shape: Any, values: Any, default: Any) -> Any:
    """It gathers, so that it works for values of any type. Place 0 holds the default."""
    if indices.shape.rank != 2 or values.shape.rank != 1:
        return None
    numbers = tf.cast(tf.range(tf.size(values)) + 1, tf.float32)
    places = tf.scatter_nd(tf.cast(indices, tf.int32), numbers, tf.cast(shape, tf.int32))
    return tf.gather(tf.concat([default[None], values], 0), tf.cast(places, tf.int32))


def _sparse_reshape(node: Node, indices: Any, shape: Any, wanted: Any) -> Any:
    if not (shape.shape.is_fully_defined() and wanted.shape.is_fully_defined()):
        return None
    old, sizes = ([vector[axis] for axis in range(vector.shape[0])] for vector in (shape, wanted))
    missing = reduce(mul, old) // tf.maximum(tf.abs(reduce(mul, sizes)), 1)
    sizes = [tf.where(size < 0, missing, size) for size in sizes]
    flat, columns = indices[:, 0], list[Any]()
    for axis, size in enumerate(old[1:], start=1):
        flat = flat * size + indices[:, axis]
    for size in (tf.maximum(size, 1) for size in sizes[:0:-1]):
        flat, columns = flat // size, [flat % size, *columns]
    return tf.stack([flat, *columns], 1), tf.stack(sizes)


def _fill_empty_rows(node: Node, indices: Any, values: Any, shape: Any, default: Any) -> Any:
    """The outputs are the indices and values in the order of their rows, the empty rows, and where each value went."""
    if not shape.shape.is_fully_defined():
        return None
    rows = tf.cast(indices[:, 0], tf.int32)
    sizes = tf.math.unsorted_segment_sum(tf.ones_like(rows, tf.float32), rows, tf.cast(shape[0], tf.int32))
    added = tf.where(tf.equal(sizes, 0))
    indices = tf.concat([indices, tf.pad(added, [[0, 0], [0, shape.shape[0] - 1]])], 0)
    values = tf.concat([values, tf.fill(tf.shape(added)[:1], default)], 0)
    order = tf.math.top_k(-tf.cast(indices[:, 0], tf.float32), tf.size(values)).indices
    places = tf.math.top_k(-tf.cast(order, tf.float32), tf.size(values)).indices[: tf.size(rows)]
    return tf.gather(indices, order), tf.gather(values, order), tf.equal(sizes, 0), tf.cast(places, tf.int64)


def _bound(node: Node, edges: Any, values: Any) -> Any:
    edges, values = tf.expand_dims(edges, 1), tf.expand_dims(values, 2)
    passed = tf.logical_not(values < edges) if node.op == "UpperBound" else edges < values
    return tf.cast(tf.reduce_sum(tf.cast(passed, tf.int32), 2), node.attr("out_type"))


def _bucketize(node: Node, x: Any) -> Any:
    below = tf.cast(tf.expand_dims(x, -1), tf.float32) < np.array(node.attr("boundaries"), np.float32)
    return tf.reduce_sum(tf.cast(tf.logical_not(below), tf.int32), -1)


def _bincount(node: Node, x: Any, size: Any, weights: Any) -> Any:
    x = tf.reshape(x, [-1]) if node.op == "Bincount" else x
    if x.shape.rank not in (1, 2):
        return None
    count = sizes_of(x)[0] if x.shape.rank == 2 else 1
    sums = counted(node, tf.range(count)[:, None], count, x if x.shape.rank == 2 else x[None], size, weights)
    return sums if sums is None or x.shape.rank == 2 else tf.reshape(sums, sizes_of(sums)[1:])


def counted(node: Node, rows: Any, count: Any, ids: Any, size: Any, weights: Any) -> Any:
    """A bincount of `count` rows, as sums with `size` segments for each. An id beyond them counts for none."""
    if weights.shape.rank is None:
        return None
    ids, size = narrowed_ids(ids), tf.cast(tf.reshape(size, []), tf.int32)
    segments = tf.reshape(tf.where((ids >= 0) & (ids < size), ids + rows * size, -1), [-1])
    counting = weights.shape.num_elements() == 0 or node.attr("binary_output")
    shares = tf.ones_like(segments, tf.float32) if counting else tf.reshape(weights, [-1])
    sums = tf.math.unsorted_segment_sum(shares, segments, count * size)
    sums = tf.minimum(sums, 1) if node.attr("binary_output") else sums
    return tf.cast(tf.reshape(sums, [count, size]), weights.dtype)


def _top_k(node: Node, x: Any, count: Any) -> Any:
    """A top-k of at least one item, for a runtime that fails on a count of zero. The padding loses every tie."""
    if tf.get_static_value(count) is not None or x.shape.rank is None or "at_least_one" in node.name:
        return None
    lowest = tf.constant(-np.inf if x.dtype.is_floating else x.dtype.min, x.dtype)
    padded = tf.concat([x, tf.fill([*sizes_of(x)[:-1], 1], lowest)], -1)
    return [part[..., :count] for part in tf.math.top_k(padded, tf.maximum(count, 1), name="at_least_one")]


RULES: dict[str, Rule] = {
    "Bincount": _bincount,
    "Bucketize": _bucketize,
    "DenseBincount": _bincount,
    "DynamicPartition": _partition,
    "DynamicStitch": _stitch,
    "LowerBound": _bound,
    "ParallelDynamicStitch": _stitch,
    "ScatterNd": _scatter,
    "SegmentMean": _segments,
    "SegmentSum": _segments,
    "SparseFillEmptyRows": _fill_empty_rows,
    "SparseReshape": _sparse_reshape,
    **{
        f"SparseSegment{kind}{count}": _sparse_segments
        for kind in ("Mean", "SqrtN", "Sum")
        for count in ("", "WithNumSegments")
    },
    "SparseTensorDenseMatMul": _sparse_product,
    "SparseToDense": _sparse_to_dense,
    "TensorScatterAdd": lambda node, x, places, values: x + tf.scatter_nd(places, values, tf.shape(x, places.dtype)),
    "TopKV2": _top_k,
    "UnsortedSegmentSum": _unsorted_sum,
    "UpperBound": _bound,
}
