"""Convolutions in the forms that runtimes are fastest at: dilated as one op, and in 1-D with the bias next to them.

TensorFlow writes a dilated convolution as SpaceToBatchND, a plain one and BatchToSpaceND. That is the dilated one on
the padded input, less what is cropped. It is left alone unless the padding exceeds the cropping by the same for every
size.
"""

import numpy as np
import tensorflow as tf

from coldchain.compiler.graph.evaluate import computed
from coldchain.compiler.graph.model import Body, Graph
from coldchain.compiler.graph.node import Node, Tensor, op_set
from coldchain.compiler.graph.shapes import Shapes
from coldchain.runtimes.arrays import Array

_CONVOLUTIONS = ("Conv2D", "DepthwiseConv2dNative")
_LINEAR = op_set("Add AddV2 Identity Pack Squeeze Sub")
_MOVING = op_set("ExpandDims Reshape StridedSlice")


def fold_dilation(graph: Graph) -> bool:
    changed = False
    for body in graph.bodies() if "BatchToSpaceND" in graph.op_counts() else ():
        consumers, shapes = body.consumers(), Shapes(graph, body)
        for back in (node for node in body if node.op == "BatchToSpaceND"):
            chain = [body.nodes[back.inputs[0].node]]
            while len(chain) < 4 and chain[-1].op != "SpaceToBatchND" and chain[-1].inputs:
                chain.append(body.nodes[chain[-1].inputs[0].node])
            if chain[-1].op != "SpaceToBatchND" or any(len(consumers[node.name]) > 1 for node in chain):
                continue
            *between, forth = chain
            block, dtype = body.constant(forth.inputs[1]), forth.attr("T")
            if block is None or not np.array_equal(block, np.asarray(body.constant(back.inputs[1]))):
                continue
            rates = _rates(body, between, block.tolist())
            if rates is None or (margins := _margins(graph, body, forth.inputs[2], back.inputs[2], shapes)) is None:
                continue
            between[len(between) // 2].set(dilations=rates)
            amounts = body.add_constant(f"{forth.name}/margins", np.pad(margins, [(1, 1), (0, 0)]).astype(np.int32))
            if margins.any():
                forth.become("Pad", [forth.inputs[0], amounts], T=dtype, Tpaddings=tf.int32)
            else:
                forth.become("Identity", forth.inputs[:1], T=dtype)
            back.become("Identity", back.inputs[:1], T=dtype)
            changed = True
    return changed


def bias_before_squeeze(graph: Graph) -> bool:
    """A 1-D convolution is a 2-D one and a Squeeze, past which no runtime joins a bias or a ReLU to it."""
    changed = False
    for body in graph.bodies():
        consumers = body.consumers()
        for squeeze in (node for node in body if node.op == "Squeeze"):
            layer = body.nodes[squeeze.inputs[0].node]
            if not (_is_channels_last(layer) and _drops_height(squeeze)):
                continue
            for ops in (("BiasAdd",), ("Relu", "Relu6")):
                (step, *others) = consumers[squeeze.name]
                if (
                    others
                    or step.op not in ops
                    or step.attr("data_format") == "NCHW"
                    or step.inputs[0] != squeeze.output
                ):
                    continue
                moved = body.add(step.op, f"{step.name}/early", [squeeze.inputs[0], *step.inputs[1:]], T=step.attr("T"))
                step.op, step.inputs, step.attrs = "Squeeze", [moved.output], dict(squeeze.attrs)
                squeeze, changed = step, True
    return changed


def _is_channels_last(node: Node) -> bool:
    return node.op in _CONVOLUTIONS and node.attr("data_format") == "NHWC"


def _drops_height(node: Node) -> bool:
    return node.op == "Squeeze" and node.attr("squeeze_dims") in ([1], [-3])


def _rates(body: Body, between: list[Node], block: list[int]) -> list[int] | None:
    """The dilations for the one plain convolution that `between` is, last node first, in two dimensions or in one."""
    layer = between[len(between) // 2] if between else None
    if not (layer and _is_channels_last(layer) and layer.attr("padding") == "VALID"):
        return None
    if {*layer.attr("strides"), *layer.attr("dilations")} != {1}:
        return None
    if (len(between), len(block)) == (1, 2):
        return [1, *block, 1]
    if (len(between), len(block)) == (3, 1) and _drops_height(between[0]) and between[2].op == "ExpandDims":
        axis = body.constant(between[2].inputs[1])
        return [1, 1, *block, 1] if axis is not None and axis.item() in (1, -3) else None
    return None


def _margins(graph: Graph, body: Body, padding: Tensor, cropping: Tensor, shapes: Shapes) -> Array | None:
    """The padding less the cropping. Both are linear in some unknowns, so three sets of values tell if those cancel."""

    def terms(node: Node) -> list[Tensor]:
        """The inputs of a node whose result is linear in them."""
        is_moved = node.op in _MOVING and all(body.constant(x) is not None for x in node.inputs[1:])
        is_joined = node.op == "ConcatV2" and body.constant(node.inputs[-1]) is not None
        return node.inputs if node.op in _LINEAR or is_moved or is_joined else []

    names = body.ancestors([padding.node, cropping.node], lambda node: [x.node for x in terms(node)])
    read = {padding, cropping, *(tensor for name in names for tensor in terms(body.nodes[name]))}
    unknowns = {}
    for tensor in (x for x in sorted(read) if not terms(body.nodes[x.node]) and body.constant(x) is None):
        if (shape := shapes[tensor]) is None or None in shape:
            return None
        unknowns[tensor] = np.zeros([size or 0 for size in shape], body.dtype(tensor).as_numpy_dtype)
    random, found = np.random.default_rng(0), []
    for _ in range(3 if unknowns else 1):
        given = {x: np.asarray(random.integers(1 << 20, size=like.shape), like.dtype) for x, like in unknowns.items()}
        if (values := computed(graph, body, given, [padding, cropping])) is None:
            return None
        found.append(values[0] - values[1])
    return found[0] if (found[0] >= 0).all() and all(np.array_equal(found[0], item) for item in found) else None
