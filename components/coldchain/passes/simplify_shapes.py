"""Replace questions about shapes by their answers, where the contract's fixed dimensions decide them.

A dynamic dimension is never assumed. A reshape with one computed size takes -1 for it instead.
"""

import math

import numpy as np

from coldchain.arrays import Array
from coldchain.graph.evaluate import evaluate
from coldchain.graph.model import Body, Graph
from coldchain.graph.node import Node
from coldchain.graph.shapes import Shapes

_UNKNOWN = -1


def simplify_shapes(graph: Graph) -> bool:
    changed = False
    for body in graph.bodies():
        shapes = Shapes(graph, body)
        for node in body.in_order():
            if (answer := _answer(body, node, shapes)) is not None:
                node.after.append(body.anchor(node.inputs[0]))
                node.become_constant(np.asarray(answer, node.outputs()[0][1].as_numpy_dtype))
                changed = True
            elif node.op == "Reshape":
                changed |= _fix_reshape(body, node)
    return changed


def _answer(body: Body, node: Node, shapes: Shapes) -> Array | int | None:
    if node.op in ("Shape", "Size", "Rank"):
        sizes = _sizes(node, shapes)
        if sizes is None or (node.op != "Rank" and _UNKNOWN in sizes):
            return None
        return {"Shape": sizes, "Size": math.prod(sizes.tolist()), "Rank": len(sizes)}[node.op]  # type: ignore[return-value]
    if node.op not in ("StridedSlice", "Slice", "GatherV2") or body.nodes[node.inputs[0].node].op != "Shape":
        return None
    inputs = [_sizes(body.nodes[node.inputs[0].node], shapes), *map(body.constant, node.inputs[1:])]
    known = [value for value in inputs if value is not None]
    results = evaluate(node, known) if len(known) == len(inputs) else None
    return results[0] if results and _UNKNOWN not in results[0] else None


def _sizes(question: Node, shapes: Shapes) -> Array | None:
    shape = shapes[question.inputs[0]]
    if shape is None:
        return None
    return np.array([_UNKNOWN if size is None else size for size in shape], question.outputs()[0][1].as_numpy_dtype)


def _fix_reshape(body: Body, node: Node) -> bool:
    packed = body.nodes[node.inputs[1].node]
    if packed.op != "Pack":
        return False
    sizes = [body.constant(tensor) for tensor in packed.inputs]
    known = [int(size) for size in sizes if size is not None and size.ndim == 0]
    if len(known) != len(sizes) - 1 or any(size <= 0 for size in known):
        return False
    target = np.array([-1 if size is None else int(size) for size in sizes], packed.attr("T").as_numpy_dtype)
    node.inputs[1] = body.add_constant(f"{node.name}/shape", target, beside=node.inputs[0])
    return True
