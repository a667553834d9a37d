"""Tell each convolution how many channels it gets, for converters that need to know and cannot infer it.

The filter gives the number. A grouped convolution takes a multiple of it, so it then fails to run, and fails its check.
"""

from functools import partial
from typing import Any

import tensorflow as tf

from coldchain.graph.model import Graph
from coldchain.graph.shapes import Shapes
from coldchain.passes.lowering.editing import build

_OPS = frozenset({"Conv2D", "Conv3D", "DepthwiseConv2dNative"})


def known_channels(graph: Graph) -> bool:
    """Run it after `channels_last`."""
    changed = False
    for body in graph.bodies():
        shapes = Shapes(graph, body)
        for node in body:
            if node.op not in _OPS or (kernel := shapes[node.inputs[1]]) is None or kernel[-2] is None:
                continue
            if (shapes[node.inputs[0]] or (None,))[-1] is None:
                code = partial(_reshaped, len(kernel), kernel[-2])
                (node.inputs[0],) = build(graph, body, f"{node.name}/input", code, node.inputs[:1], shapes)
                changed = True
    return changed


def _reshaped(rank: int, channels: int, image: Any) -> Any:
    return tf.reshape(image, [*(tf.shape(image)[axis] for axis in range(rank - 1)), channels])
