"""Turn ops that provably return their input into Identity: times one, plus zero, a cast to the same type and the like.

Only a scalar one or zero counts, because a larger constant may be there to broadcast.
"""

import numpy as np

from coldchain.compiler.graph.model import Body, Graph
from coldchain.compiler.graph.node import Node, Tensor
from coldchain.compiler.graph.shapes import Shapes, nodes_with_shapes

# The neutral constant of each op, and the positions at which it is neutral.
_NEUTRAL = {"Mul": (1, (0, 1)), "RealDiv": (1, (1,)), "Add": (0, (0, 1)), "AddV2": (0, (0, 1)), "Sub": (0, (1,))}


def drop_no_ops(graph: Graph) -> bool:
    changed = False
    for body, node, shapes in nodes_with_shapes(graph):
        if (tensor := _returned_input(body, node, shapes)) is not None:
            # In a TF1 branch it may be the constant that ties this node to the branch.
            node.after += [body.anchor(other) for other in node.inputs if other != tensor]
            node.become("Identity", [tensor], T=body.dtype(tensor))
            changed = True
    return changed


def _returned_input(body: Body, node: Node, shapes: Shapes) -> Tensor | None:
    if node.op in _NEUTRAL:
        neutral, positions = _NEUTRAL[node.op]
        for position in positions:
            value = body.constant(node.inputs[position])
            if value is not None and value.ndim == 0 and value.dtype != object and value == neutral:
                return node.inputs[1 - position]
    elif node.op == "Cast" and node.attr("SrcT") == node.attr("DstT"):
        return node.inputs[0]
    elif node.op == "Transpose":
        order = body.constant(node.inputs[1])
        if order is not None and np.array_equal(order, np.arange(order.size)):
            return node.inputs[0]
    elif node.op == "Reshape" and (target := body.constant(node.inputs[1])) is not None:
        shape = shapes[node.inputs[0]]
        if shape is not None and [-1 if size is None else size for size in shape] == target.tolist():
            return node.inputs[0]
    return None
