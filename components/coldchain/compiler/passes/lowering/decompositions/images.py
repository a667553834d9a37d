"""Decompositions of ops on images and volumes, with the channels last."""

from typing import Any

import numpy as np
import tensorflow as tf

from coldchain.compiler.graph.evaluate import evaluate
from coldchain.compiler.graph.fragments import sizes_of
from coldchain.compiler.graph.node import Node
from coldchain.compiler.passes.lowering.rules import Rule, same_op


def _space_to_depth(node: Node, x: Any) -> Any:
    if node.attr("data_format") != "NHWC":
        return None
    block = node.attr("block_size")
    batch, height, width, depth = sizes_of(tf.ensure_shape(x, [None] * 4))
    cells = tf.reshape(x, [batch * (height // block), block, width // block, block * depth])
    return tf.reshape(
        tf.transpose(cells, [0, 2, 1, 3]), [batch, height // block, width // block, block * block * depth]
    )


def _patches(node: Node, x: Any) -> Any:
    """A convolution whose filters each copy one value of the window."""
    if x.shape.rank != 4 or x.shape[3] is None or x.dtype != tf.float32 or node.attr("rates") != [1] * 4:
        return None
    _, height, width, _ = node.attr("ksizes")
    count = height * width
    copies = np.broadcast_to(
        np.eye(count, dtype=np.float32).reshape(height, width, 1, count), (height, width, x.shape[3], count)
    )
    if node.attr("strides")[1] != node.attr("strides")[2]:
        return None
    by_channel = tf.nn.depthwise_conv2d(x, copies, node.attr("strides"), node.attr("padding"))
    return tf.gather(by_channel, np.arange(x.shape[3] * count).reshape(-1, count).T.ravel(), axis=3)


def _resize(node: Node, x: Any, *settings: Any) -> Any:
    """With fixed sizes it is a matrix for each axis, which the op itself gives when it resizes an identity.

    `settings` are the new size and, for ScaleAndTranslate, the scale and the shift, each with a number for each axis.
    """
    known = [tf.get_static_value(item) for item in settings]
    if any(item is None for item in known) or x.shape.rank != 4 or None in x.shape[1:3]:
        return None
    x = tf.cast(x, tf.float32)
    for axis, old in enumerate(x.shape[1:3]):
        identity = np.eye(old, dtype=np.float32).reshape(1, old, 1, old)
        one_axis = [np.array([item[axis], still], item.dtype) for item, still in zip(known, (1, 1, 0), strict=False)]
        if not (matrix := evaluate(node.copy().set(T=tf.float32), [identity, *one_axis])):
            return None
        x = tf.raw_ops.BatchMatMulV2(x=tf.transpose(x, [0, 2, 3, 1]), y=matrix[0][0, :, 0].T)
        x = tf.transpose(x, [0, 1, 3, 2])
    return x


def _on_floats(node: Node, x: Any, *rest: Any) -> Any:
    """The same op in float32, for pixels that are small integers, which it holds exactly."""
    if not x.dtype.is_integer or (x.dtype.size > 2 and node.op != "ResizeBilinear"):
        return None
    return tf.cast(same_op(node, tf.cast(x, tf.float32), *rest, T=tf.float32), node.outputs()[0][1])


def _contrast(node: Node, x: Any, factor: Any) -> Any:
    mean = tf.reduce_mean(x, [-3, -2], keepdims=True)
    return (x - mean) * tf.cast(factor, x.dtype) + mean


def _hsv_to_rgb(node: Node, x: Any) -> Any:
    hue, saturation, value = tf.split(x, 3, -1)
    shares = tf.abs(hue * 6 - [3, 2, 4]) * [1, -1, -1] + [-1, 2, 2]
    return (1 - saturation + saturation * tf.clip_by_value(shares, 0, 1)) * value


def _pool_3d(node: Node, x: Any) -> Any:
    """Pool each slice, and then across the slices."""
    if x.shape.rank != 5:
        return None
    pool = tf.nn.max_pool2d if node.op == "MaxPool3D" else tf.nn.avg_pool2d
    window, strides, padding = node.attr("ksize")[1:4], node.attr("strides")[1:4], node.attr("padding")
    batch, depth, *image = sizes_of(x)
    slices = pool(tf.reshape(x, [-1, *image]), window[1:], strides[1:], padding)
    _, height, width, channels = sizes_of(slices)
    columns = tf.reshape(slices, [batch, depth, height * width, channels])
    pooled = pool(columns, [window[0], 1], [strides[0], 1], padding)
    return tf.reshape(pooled, [batch, sizes_of(pooled)[1], height, width, channels])


RULES: dict[str, Rule] = {
    "AdjustContrastv2": _contrast,
    "AvgPool3D": _pool_3d,
    "ExtractImagePatches": _patches,
    "HSVToRGB": _hsv_to_rgb,
    "MaxPool3D": _pool_3d,
    "Pad": _on_floats,
    "ResizeArea": _resize,
    "ResizeBicubic": _resize,
    "ResizeBilinear": _on_floats,
    "ResizeNearestNeighbor": _on_floats,
    "ScaleAndTranslate": _resize,
    "SpaceToDepth": _space_to_depth,
}
