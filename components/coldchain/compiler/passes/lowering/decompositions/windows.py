"""Decompositions of the rarer forms of convolution and pooling, with the channels last."""

from typing import Any

import numpy as np
import tensorflow as tf

from coldchain.compiler.graph.fragments import sizes_of
from coldchain.compiler.graph.node import Node
from coldchain.compiler.passes.lowering.rules import Rule, same_op


def _padded_first(node: Node, x: Any, *kernel: Any) -> Any:
    if node.attr("padding") != "EXPLICIT" or node.attr("data_format") != "NHWC":
        return None
    padded = tf.pad(x, np.reshape(node.attr("explicit_paddings"), (4, 2)), constant_values=0 if kernel else x.dtype.min)
    return same_op(node, padded, *kernel, padding="VALID", explicit_paddings=[])


def _max_pool(node: Node, x: Any) -> Any:
    """TF-Slim subsamples with a window of one, for which ONNX Runtime works out a negative padding."""
    if node.attr("padding") == "SAME" and max(node.attr("ksize")) == 1:
        return same_op(node, x, padding="VALID")
    return _padded_first(node, x)


def _transposed(node: Node, size: Any, kernel: Any, x: Any) -> Any:
    """An ordinary convolution, by the mirrored kernel, of the input with zeros between its values."""
    strides, rates, padding = node.attr("strides")[1:-1], node.attr("dilations")[1:-1], node.attr("padding")
    if node.attr("data_format")[1] == "C" or padding == "EXPLICIT" or not kernel.shape.is_fully_defined():
        return None
    x = tf.ensure_shape(x, [None] * kernel.shape.rank)
    for axis, (stride, rate) in enumerate(zip(strides, rates, strict=True), start=1):
        given, wanted, reach = sizes_of(x)[axis], size[axis], (kernel.shape[axis - 1] - 1) * rate + 1
        cut = tf.maximum((given - 1) * stride + reach - wanted, 0) // 2 if padding == "SAME" else 0
        place = tf.range(wanted + reach - 1) + cut + (stride - 1) * (reach - 1)  # never negative
        source = place // stride - (reach - 1)
        exists = tf.equal(place % stride, 0) & (source >= 0) & (source < given)
        with_zeros = tf.pad(x, [[0, int(other == axis)] for other in range(x.shape.rank)])
        x = tf.gather(with_zeros, tf.where(exists, source, given), axis=axis)
    spatial = list(range(len(strides)))
    mirrored = tf.transpose(tf.reverse(kernel, spatial), [*spatial, len(spatial) + 1, len(spatial)])
    convolve = tf.raw_ops.Conv2D if len(spatial) == 2 else tf.raw_ops.Conv3D
    return convolve(input=x, filter=mirrored, strides=[1] * x.shape.rank, padding="VALID", dilations=[1, *rates, 1])


def _transposed_if_unusual(node: Node, size: Any, kernel: Any, x: Any) -> Any:
    """A runtime's own kernel does less work, so this is only for a dilated one, or one that leaves gaps."""
    gaps = any((taps or stride) < stride for taps, stride in zip(kernel.shape, node.attr("strides")[1:3], strict=False))
    return _transposed(node, size, kernel, x) if gaps or max(node.attr("dilations")) > 1 else None


RULES: dict[str, Rule] = {
    "Conv2D": _padded_first,
    "Conv2DBackpropInput": _transposed_if_unusual,
    "Conv3DBackpropInputV2": _transposed,
    "DepthwiseConv2dNative": _padded_first,
    "MaxPool": _max_pool,
}
