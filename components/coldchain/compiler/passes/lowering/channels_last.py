"""Put transposes around each channels-first op, for targets that know only channels-last."""

import numpy as np
import tensorflow as tf

from coldchain.compiler.graph.model import Body, Graph
from coldchain.compiler.graph.node import Node, Tensor
from coldchain.compiler.passes.lowering.rules import apply_rules

_IMAGE_INPUT = dict.fromkeys(
    ("Conv2D", "Conv3D", "DepthwiseConv2dNative", "MaxPool", "AvgPool", "MaxPool3D", "AvgPool3D", "DepthToSpace",
     "SpaceToDepth"), 0
) | {"Conv2DBackpropInput": 2}  # fmt: skip


def channels_last(graph: Graph) -> bool:
    changed = apply_rules(graph, {"BiasAdd": _bias_add})
    for body in graph.bodies():
        for node in body:
            if node.op in _IMAGE_INPUT and node.attr("data_format") in ("NCHW", "NCDHW"):
                _transpose_around(body, node)
                changed = True
    return changed


def _bias_add(node: Node, x: tf.Tensor, bias: tf.Tensor) -> tf.Tensor | None:
    if node.attr("data_format") != "NCHW" or x.shape.rank is None:
        return None
    return x + tf.reshape(bias, [-1, *[1] * (x.shape.rank - 2)])


def _transpose_around(body: Body, node: Node) -> None:
    layout, dtype = node.attr("data_format"), node.attr("T")
    order = [0, *range(2, len(layout)), 1]

    def axes(values: list[int]) -> Tensor:
        return body.add_constant(f"{node.name}/axes", np.array(values, np.int32))

    inner = node.copy().set(data_format="".join(layout[axis] for axis in order))
    inner.name = body.fresh_name(f"{node.name}/channels_last")
    body.nodes[inner.name] = inner
    for name in ("strides", "dilations", "ksize", "explicit_paddings"):
        if values := node.attr(name):
            inner.set(**{name: np.reshape(values, (len(order), -1))[order].ravel().tolist()})
    image = _IMAGE_INPUT[node.op]
    inner.inputs[image] = body.add("Transpose", f"{node.name}/in", [node.inputs[image], axes(order)], T=dtype).output
    if node.op == "Conv2DBackpropInput":
        inputs = [node.inputs[0], axes(order), body.add_constant(f"{node.name}/axis", np.int32(0))]
        types = {"Tparams": tf.int32, "Tindices": tf.int32, "Taxis": tf.int32}
        inner.inputs[0] = body.add("GatherV2", f"{node.name}/sizes", inputs, **types).output
    node.become("Transpose", [inner.output, axes(np.argsort(order).tolist())], T=dtype)
