"""Decompositions of the ops on rows of different lengths: ragged tensors, and segments that are reduced.

Each works out in int32 where every item of the result comes from, and then gathers.
"""

from typing import Any

import tensorflow as tf

from coldchain.compiler.graph.fragments import sizes_of
from coldchain.compiler.graph.node import Node
from coldchain.compiler.passes.lowering.decompositions.indexing import counted
from coldchain.compiler.passes.lowering.rules import Rule


def row_lengths(rows: Any, count: Any) -> Any:
    """How many items each of `count` rows has, given each item's row."""
    ones = tf.ones_like(rows, tf.float32)
    return tf.cast(tf.math.unsorted_segment_sum(ones, tf.cast(rows, tf.int32), tf.cast(count, tf.int32)), tf.int32)


def row_starts(lengths: Any) -> Any:
    return tf.cumsum(lengths) - lengths


def rows_and_places(lengths: Any) -> tuple[Any, Any]:
    """For rows of these lengths, each item's row and its place in that row."""
    total = tf.reduce_sum(lengths)
    rows = tf.cumsum(row_lengths(tf.cumsum(lengths), total + 1))[:-1]
    return rows, tf.range(total) - tf.gather(row_starts(lengths), rows)


def longest(lengths: Any, at_least: int = 0) -> Any:
    return tf.reduce_max(tf.concat([lengths, [at_least]], 0))


def sparse_layout(lengths: Any) -> tuple[Any, Any]:
    """The indices and the dense shape of a sparse matrix whose rows have these lengths."""
    indices, shape = tf.stack(rows_and_places(lengths), 1), tf.stack([tf.size(lengths), longest(lengths)])
    return tf.cast(indices, tf.int64), tf.cast(shape, tf.int64)


def row_splits(lengths: Any, dtype: Any) -> Any:
    return tf.cast(tf.cumsum(tf.concat([[0], lengths], 0)), dtype)


def split_lengths(splits: Any) -> Any:
    splits = tf.cast(tf.reshape(splits, [-1]), tf.int32)
    return splits[1:] - splits[:-1]


def _padded(rows: Any, lengths: Any, width: Any) -> Any:
    """The numbers of the first `width` items of each of `rows`. Both count from 1, and 0 stands for none."""
    starts, sizes = (tf.gather(tf.concat([[0], part], 0), rows)[..., None] for part in (row_starts(lengths), lengths))
    return (starts + tf.range(width) + 1) * tf.cast(tf.range(width) < sizes, tf.int32)


def _picked(values: Any, numbers: Any, default: Any) -> Any:
    padding = tf.broadcast_to(default, [1, *sizes_of(values)[1:]])
    return tf.gather(tf.concat([padding, values], 0), numbers)


def _to_tensor(node: Node, shape: Any, values: Any, default: Any, *partitions: Any) -> Any:
    kinds = [kind for kind in node.attr("row_partition_types") if kind != "FIRST_DIM_SIZE"]
    if values.shape.rank is None or default.shape.rank != 0 or shape.shape.rank not in (0, 1):
        return None
    wanted = tf.cast(shape if shape.shape.rank else tf.fill([len(kinds) + 1], shape), tf.int32)
    if shape.shape.rank and values.shape.rank > 1:  # the values themselves must not be padded or cut
        known = tf.get_static_value(shape)
        if known is None or any(
            n not in (-1, m) for n, m in zip(known[len(kinds) + 1 :], values.shape[1:], strict=True)
        ):
            return None
    count, levels = partitions[0], []
    for kind, partition in zip(kinds, partitions[-len(kinds) :], strict=True):
        levels.append(split_lengths(partition) if kind == "ROW_SPLITS" else row_lengths(partition, count))
        count = tf.reduce_sum(levels[-1])
    sizes = [tf.size(levels[0]), *map(longest, levels)]
    first, *widths = (tf.where(wanted[axis] < 0, size, wanted[axis]) for axis, size in enumerate(sizes))
    numbers = (tf.range(first) + 1) * tf.cast(tf.range(first) < sizes[0], tf.int32)
    for lengths, width in zip(levels, widths, strict=True):
        numbers = _padded(numbers, lengths, width)
    result = _picked(values, numbers, default)
    if shape.shape.rank and (known := tf.get_static_value(shape)) is not None:
        result = tf.ensure_shape(result, [None if size < 0 else size for size in known])
    return result


def _to_sparse(node: Node, splits: Any, *others: Any) -> Any:
    if len(others) != 1 or others[0].shape.rank != 1:
        return None
    indices, shape = sparse_layout(split_lengths(splits))
    return indices, others[0], shape


def _gather(node: Node, splits: Any, values: Any, chosen: Any, *others: Any) -> Any:
    if others or chosen.shape.rank != 1:
        return None
    every = split_lengths(splits)
    lengths, starts = tf.gather(every, chosen), tf.gather(row_starts(every), chosen)
    rows, places = rows_and_places(lengths)
    return row_splits(lengths, splits.dtype), tf.gather(values, tf.gather(starts, rows) + places)


def _range(node: Node, *bounds: Any) -> Any:
    if not bounds[0].dtype.is_integer:
        return None
    zeros = tf.zeros_like(tf.reshape(bounds[0] + bounds[1] + bounds[2], [-1]))
    starts, limits, steps = (bound + zeros for bound in bounds)
    lengths = tf.maximum(tf.cast(-((starts - limits) // steps), tf.int32), 0)
    rows, places = rows_and_places(lengths)
    values = tf.gather(starts, rows) + tf.cast(places, starts.dtype) * tf.gather(steps, rows)
    return row_splits(lengths, node.attr("Tsplits")), values


def _ragged_bincount(node: Node, splits: Any, ids: Any, size: Any, weights: Any) -> Any:
    lengths = split_lengths(splits)
    return counted(node, rows_and_places(lengths)[0], tf.size(lengths), tf.reshape(ids, [-1]), size, weights)


def _sparse_bincount(node: Node, indices: Any, ids: Any, shape: Any, size: Any, weights: Any) -> Any:
    if shape.shape != [2]:
        return None
    return counted(node, tf.cast(indices[:, 0], tf.int32), tf.cast(shape[0], tf.int32), ids, size, weights)


def _reduced_segments(node: Node, data: Any, segments: Any, count: Any = None) -> Any:
    """The largest, smallest or product of each segment, from a table with a row for each."""
    if not data.dtype.is_floating or data.shape.rank is None or segments.shape.rank != 1:
        return None
    rows = tf.maximum(tf.cast(segments, tf.int32), -1) + 1  # negative segments go to a row that is left out
    if is_sorted := count is None:
        count = longest(rows)
    else:
        data = tf.gather(data, tf.math.top_k(-tf.cast(rows, tf.float32), tf.size(rows)).indices)
    count = tf.cast(count, tf.int32)
    lengths = row_lengths(rows, count + 1)
    reduce, neutral = {
        "Max": (tf.reduce_max, data.dtype.min),
        "Min": (tf.reduce_min, data.dtype.max),
        "Prod": (tf.reduce_prod, 1),
    }[node.op.partition("Segment")[2]]
    numbers = _padded(tf.range(count) + 2, lengths, longest(lengths, 1))
    result = reduce(_picked(data, numbers, tf.constant(neutral, data.dtype)), 1)
    if is_sorted and neutral != 1:  # these give zero for a segment with no rows
        result *= tf.reshape(tf.cast(lengths[1:] > 0, data.dtype), [-1, *[1] * (data.shape.rank - 1)])
    return result


OPS: dict[str, Rule] = {
    "RaggedBincount": _ragged_bincount,
    "RaggedGather": _gather,
    "RaggedRange": _range,
    "RaggedTensorToSparse": _to_sparse,
    "RaggedTensorToTensor": _to_tensor,
    "SparseBincount": _sparse_bincount,
}
"""Those that no target has whole."""
RULES = OPS | {
    f"{order}Segment{kind}": _reduced_segments for order in ("", "Unsorted") for kind in ("Max", "Min", "Prod")
}
