"""Write a grouped convolution as one convolution for each group.

Keras has XLA compile its grouped 3-D convolutions, since TensorFlow's own CPU kernel rejects them. A frozen graph has
to run without that.
"""

import numpy as np

from coldchain.compiler.graph.model import Body, Graph
from coldchain.compiler.graph.node import Node, Tensor
from coldchain.compiler.graph.shapes import Shapes


def split_groups(graph: Graph, op: str) -> bool:
    """Split each `op` whose input has more channels than its filter takes."""
    changed = False
    for body in graph.bodies():
        shapes = Shapes(graph, body)
        for node in (node for node in body if node.op == op):
            axis = node.attr("data_format").index("C")
            image, kernel = (shapes[tensor] for tensor in node.inputs)
            if image and kernel and (given := image[axis]) and (taken := kernel[-2]) and given > taken:
                _split(body, node, given // taken, axis)
                changed = True
    return changed


def _split(body: Body, node: Node, groups: int, axis: int) -> None:
    dtype, (image, kernel) = node.attr("T"), node.inputs
    channels, last = (body.add_constant(f"{node.name}/axis", np.int32(value), beside=image) for value in (axis, -1))
    parts = [
        body.add("Split", f"{node.name}/groups", [along, tensor], T=dtype, num_split=groups).name
        for along, tensor in ((channels, image), (last, kernel))
    ]
    results = [
        body.add(node.op, f"{node.name}/group", [Tensor(part, group) for part in parts], **node.attrs).output
        for group in range(groups)
    ]
    node.become("ConcatV2", [*results, channels], T=dtype, N=groups)
