"""Decompositions of ops that pick items by position, which is computed in float32 as TensorFlow's kernels do."""

from typing import Any

import tensorflow as tf

from coldchain.compiler.graph.fragments import sizes_of
from coldchain.compiler.graph.model import Graph
from coldchain.compiler.graph.node import Node
from coldchain.compiler.passes.lowering.rules import Rule, apply_rules, same_op


def _float(x: Any) -> Any:
    return tf.cast(x, tf.float32)


def _rounded(x: Any) -> Any:
    """Halves go up, and not to the even neighbour."""
    return tf.cast((low := tf.floor(x)) + _float(x - low >= 0.5), tf.int32)


def exact_sampling(graph: Graph) -> bool:
    """Write each op that takes the nearest pixel as a gather."""
    return apply_rules(graph, {"ResizeNearestNeighbor": _nearest_resize, "CropAndResize": _nearest_crops})


def _nearest_resize(node: Node, x: Any, size: Any) -> Any:
    """Each runtime rounds the position of a row in its own way. They agree if every row is merely repeated."""
    x, known = tf.ensure_shape(x, [None] * 4), tf.get_static_value(size)
    aligned = node.attr("align_corners")
    if (
        known is not None
        and not aligned
        and all(old and new / old in (1, 2, 4, 8) for old, new in zip(x.shape[1:3], known, strict=True))
    ):
        return None
    for axis in (1, 2):
        old, new = sizes_of(x)[axis], size[axis - 1]
        shorter = tf.cast(new > 1, tf.int32) * int(aligned)
        rows = _float(tf.range(new)) + 0.5 * node.attr("half_pixel_centers")
        places = rows * (_float(old - shorter) / _float(new - shorter))
        picked = _rounded(places) if aligned else tf.cast(tf.floor(places), tf.int32)
        x = tf.gather(x, tf.minimum(picked, old - 1), axis=axis)
    return x


def _nearest_crops(node: Node, *inputs: Any) -> Any:
    return _crops(node, *inputs) if node.attr("method") == "nearest" else None


def _crops(node: Node, images: Any, boxes: Any, owners: Any, size: Any) -> Any:
    if (known := tf.get_static_value(size)) is None:
        return None
    images, boxes = _float(tf.ensure_shape(images, [None] * 4)), tf.ensure_shape(boxes, [None, 4])
    _, height, width, channels = sizes_of(images)

    def positions(axis: int, length: Any) -> Any:
        start, end, last, count = boxes[:, axis, None], boxes[:, axis + 2, None], _float(length - 1), int(known[axis])
        if count == 1:
            return 0.5 * (start + end) * last
        return start * last + _float(tf.range(count)) * ((end - start) * last / (count - 1))

    def pixels(row: Any, column: Any) -> Any:
        row, column = (
            tf.cast(tf.clip_by_value(_float(at), 0, _float(n - 1)), tf.int32)
            for at, n in ((row, height), (column, width))
        )
        return tf.gather(
            tf.reshape(images, [-1, channels]), (tf.reshape(owners, [-1, 1, 1]) * height + row) * width + column
        )

    def between(at: Any, value: Any) -> Any:
        low = value(tf.floor(at))
        return low + (value(tf.math.ceil(at)) - low) * (at - tf.floor(at))[..., None]

    y, x = positions(0, height)[:, :, None], positions(1, width)[:, None, :]
    if node.attr("method") == "nearest":
        crops = pixels(_rounded(y), _rounded(x))
    else:
        crops = between(y, lambda row: between(x, lambda column: pixels(row, column)))
    inside = (y >= 0) & (y <= _float(height - 1)) & (x >= 0) & (x <= _float(width - 1))
    return tf.where(inside[..., None], crops, node.attr("extrapolation_value"))


def clamped_slice(node: Node, x: Any, begin: Any, end: Any, strides: Any) -> Any:
    """Going backwards from before the first item gives nothing, as does going up to item 0. Runtimes give something.

    Such an axis is gathered instead. It takes a slice with no new axes.
    """
    steps, ends = tf.get_static_value(strides), tf.get_static_value(end)
    if steps is None or x.shape.rank is None or node.attr("new_axis_mask"):
        return None
    masks = {kind: node.attr(f"{kind}_mask") for kind in ("begin", "end", "ellipsis", "shrink_axis")}
    gathered = 0
    for index, step in enumerate(map(int, steps)):
        has = {kind for kind, mask in masks.items() if mask >> index & 1}
        to_zero = "end" not in has and ends is not None and ends[index] == 0
        if has & {"ellipsis", "shrink_axis"} or not (to_zero if step > 0 else "begin" not in has):
            continue
        axis = index + (x.shape.rank - len(steps) if 0 < masks["ellipsis"] < 1 << index else 0)
        length, first = tf.cast(sizes_of(x)[axis], begin.dtype), -int(step < 0)
        start, stop = (
            tf.cast(tf.maximum(tf.minimum(tf.where(at < 0, at + length, at), length + first), first), tf.int32)
            for at in (begin[index], end[index])
        )
        count = (start - (-1 if "end" in has else stop) - step - 1) // -step if step < 0 else 0
        if x.shape[axis] is not None and ends is not None and (starts := tf.get_static_value(begin)) is not None:
            count = len(range(x.shape[axis])[starts[index] : None if "end" in has else ends[index] : step]) * (step < 0)
        x = _gathered(
            x, start + tf.range(max(count, 0) if isinstance(count, int) else tf.maximum(count, 0)) * step, axis
        )
        gathered |= 1 << index
    if not gathered:
        return None
    steps = [1 if gathered >> index & 1 else step for index, step in enumerate(steps)]
    whole = {f"{kind}_mask": masks[kind] | gathered for kind in ("begin", "end")}
    keep = tf.constant([not gathered >> index & 1 for index in range(len(steps))])
    return same_op(node, x, begin * tf.cast(keep, begin.dtype), end, tf.constant(steps, strides.dtype), **whole)


def _gathered(x: Any, places: Any, axis: int) -> Any:
    """OpenVINO's compiler crashes on a gather that is known to be empty."""
    picked = tf.gather(x, places, axis=axis)
    return tf.zeros(picked.shape, x.dtype) if picked.shape.num_elements() == 0 else picked


def _float_range(node: Node, start: Any, limit: Any, delta: Any) -> Any:
    """Runtimes count the items in double precision, by which there is one more from 0 to 0.3 in steps of 0.1."""
    if not start.dtype.is_floating:
        return None
    count = tf.cast(tf.math.ceil(tf.abs((limit - start) / delta)), tf.int32)
    return start + tf.cast(tf.range(count), start.dtype) * delta


RULES: dict[str, Rule] = {"CropAndResize": _crops, "Range": _float_range}
