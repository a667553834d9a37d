"""Fold zero padding into the convolution after it, where it is exactly what the convolution's SAME mode adds.

That saves a copy of the whole activation. Other amounts stay, since few runtimes take explicit padding. So does padding
before a strided convolution over a dynamic size, because what SAME adds then depends on the size.
"""

from coldchain.compiler.graph.model import Graph
from coldchain.compiler.graph.node import Node, Shape
from coldchain.compiler.graph.shapes import nodes_with_shapes

_CONVOLUTIONS = frozenset({"Conv2D", "DepthwiseConv2dNative"})


def fold_padding(graph: Graph) -> bool:
    changed = False
    for body, node, shapes in nodes_with_shapes(graph):
        if node.op not in _CONVOLUTIONS or node.attr("padding") != "VALID" or node.attr("data_format") != "NHWC":
            continue
        pad, kernel = body.nodes[node.inputs[0].node], body.constant(node.inputs[1])
        amounts = body.constant(pad.inputs[1]) if pad.op == "Pad" and not pad.after else None
        if amounts is None or kernel is None:
            continue
        if amounts.tolist() == _same_padding(node, kernel.shape, shapes[pad.inputs[0]]):
            node.inputs[0] = pad.inputs[0]
            node.set(padding="SAME")
            changed = True
    return changed


def _same_padding(convolution: Node, kernel: tuple[int, ...], shape: Shape) -> list[list[int]] | None:
    amounts = []
    for axis in (1, 2):
        stride, size = convolution.attr("strides")[axis], shape[axis] if shape else None
        if size is None and stride > 1:
            return None
        reach = (kernel[axis - 1] - 1) * convolution.attr("dilations")[axis] + 1
        total = max(reach - ((size or 0) % stride or stride), 0)
        amounts.append([total // 2, total - total // 2])
    return [[0, 0], *amounts, [0, 0]]
