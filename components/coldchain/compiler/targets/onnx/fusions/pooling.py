"""Pooling in the forms that let ONNX Runtime keep its blocked layout from one convolution to the next."""

from functools import partial
from typing import Any

import tensorflow as tf

from coldchain.compiler.graph.matching import operands
from coldchain.compiler.graph.model import Body, Graph
from coldchain.compiler.graph.node import Node
from coldchain.compiler.graph.shapes import Shapes
from coldchain.compiler.passes.lowering.rules import build
from coldchain.compiler.targets.onnx.markers import onnx_op


def fuse_pooling(graph: Graph) -> bool:
    changed = False
    for body in graph.bodies():
        shapes = Shapes(graph, body)
        for node in reversed(body.in_order()):
            if node.attr("T") != tf.float32:
                continue
            if _is_image_mean(body, node, shapes):
                code, image = partial(_global_mean, node.attr("keep_dims")), node.inputs[0]
            elif node.op == "Reshape" and _restores_image(body, node, shapes):
                code, image = partial(_global_mean, True), body.nodes[node.inputs[0].node].inputs[0]
            elif pads := _padding_of_pool(body, node):
                code, image = (
                    partial(_padded_pool, node.copy(), pads, shapes[node.output]),
                    body.nodes[node.inputs[0].node].inputs[0],
                )
            else:
                continue
            node.become("Identity", build(graph, body, node.name, code, [image], shapes), T=tf.float32)
            changed = True
    return changed


def _is_image_mean(body: Body, node: Node, shapes: Shapes) -> bool:
    axes = body.constant(node.inputs[1]) if node.op == "Mean" else None
    return axes is not None and axes.tolist() == [1, 2] and len(shapes[node.inputs[0]] or ()) == 4


def _restores_image(body: Body, reshape: Node, shapes: Shapes) -> bool:
    mean = body.nodes[reshape.inputs[0].node]
    if not _is_image_mean(body, mean, shapes):
        return False
    channels = (shapes[mean.output] or (None,))[-1]
    return channels is not None and (shapes[reshape.output] or ())[1:] == (1, 1, channels)


def _padding_of_pool(body: Body, node: Node) -> list[int] | None:
    """A pool's own padding is ignored, not zero. That is the same after a ReLU, if no window is all padding."""
    if node.op != "MaxPool" or (node.attr("padding"), node.attr("data_format")) != ("VALID", "NHWC"):
        return None
    padded = operands(body, node.inputs[0], "Pad")
    pads = body.constant(padded[1]) if padded and operands(body, padded[0], "Relu", "Relu6") else None
    if (
        pads is None
        or (pads.max(1) >= node.attr("ksize")).any()
        or node.attr("ksize")[::3] + node.attr("strides")[::3] != [1] * 4
    ):
        return None
    return [int(size) for size in pads[1:3].T.ravel()]


def _global_mean(keep_dims: bool, image: Any) -> Any:
    shape = [image.shape[0], image.shape[3], 1, 1]
    (pooled,) = onnx_op("GlobalAveragePool", [tf.transpose(image, [0, 3, 1, 2])], [tf.TensorSpec(shape)])
    return tf.transpose(pooled, [0, 2, 3, 1]) if keep_dims else tf.squeeze(pooled, [2, 3])


def _padded_pool(node: Node, pads: list[int], shape: Any, image: Any) -> Any:
    result = tf.TensorSpec([(shape or [None] * 4)[axis] for axis in (0, 3, 1, 2)])
    window = {"kernel_shape": node.attr("ksize")[1:3], "strides": node.attr("strides")[1:3], "pads": pads}
    return tf.transpose(onnx_op("MaxPool", [tf.transpose(image, [0, 3, 1, 2])], [result], **window)[0], [0, 2, 3, 1])
