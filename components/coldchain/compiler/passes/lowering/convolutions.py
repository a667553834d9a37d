"""Convolutions in the forms that some target cannot take. Run these after `channels_last`."""

from functools import partial
from typing import Any

import tensorflow as tf

from coldchain.compiler.graph.model import Graph
from coldchain.compiler.graph.shapes import Shapes, nodes_with_shapes
from coldchain.compiler.passes.lowering.rules import build

_OPS = frozenset({"Conv2D", "Conv3D", "DepthwiseConv2dNative"})


def known_channels(graph: Graph) -> bool:
    """Tell each convolution how many channels it gets, for converters that need to know and cannot infer it.

    The filter gives the number. A grouped convolution takes a multiple of it, so it then fails its check.
    """
    changed = False
    for body, node, shapes in nodes_with_shapes(graph):
        if node.op not in _OPS or (kernel := shapes[node.inputs[1]]) is None or kernel[-2] is None:
            continue
        if (shapes[node.inputs[0]] or (None,))[-1] is None:
            code = partial(_reshaped, len(kernel), kernel[-2])
            (node.inputs[0],) = build(graph, body, f"{node.name}/input", code, node.inputs[:1], shapes)
            changed = True
    return changed


def state_grouped_channels(graph: Graph) -> None:
    """A converter that has lost the number of channels, as after SpaceToBatchND, does not see the groups.

    Run this last, since optimizing would undo it.
    """
    for body in graph.bodies() if "SpaceToBatchND" in graph.op_counts() else ():
        shapes = Shapes(graph, body)
        for node in (node for node in body if node.op == "Conv2D" and node.attr("data_format") == "NHWC"):
            image, kernel = (shapes[tensor] for tensor in node.inputs)
            if image and kernel and image[-1] and image[-1] != kernel[-2]:
                code = partial(_reshaped, len(image), image[-1])
                (node.inputs[0],) = build(graph, body, f"{node.name}/input", code, node.inputs[:1], shapes)


def _reshaped(rank: int, channels: int, image: Any) -> Any:
    return tf.reshape(image, [*(tf.shape(image)[axis] for axis in range(rank - 1)), channels])


def pad_dilated(graph: Graph) -> bool:
    """Spell out the padding of a dilated convolution. With no stride it does not depend on the image's size."""
    changed = False
    for body, node, shapes in nodes_with_shapes(graph):
        if node.op not in _OPS or node.attr("padding") != "SAME":
            continue
        rates, kernel = node.attr("dilations")[1:-1], shapes[node.inputs[1]]
        if max(rates) > 1 and max(node.attr("strides")) == 1 and kernel and None not in kernel:
            spans = [0, *((size - 1) * rate for size, rate in zip(kernel[:-2], rates, strict=True) if size), 0]
            code = partial(tf.pad, paddings=[[span // 2, span - span // 2] for span in spans])
            (node.inputs[0],) = build(graph, body, f"{node.name}/input", code, node.inputs[:1], shapes)
            node.set(padding="VALID")
            changed = True
    return changed
