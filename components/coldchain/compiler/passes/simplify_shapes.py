"""Replace questions about shapes by their answers, where the contract's fixed dimensions decide them.

A dynamic dimension is never assumed. A reshape with one computed size takes -1 for it instead.
"""

import math

import numpy as np
import tensorflow as tf

from coldchain.compiler.graph.evaluate import evaluate
from coldchain.compiler.graph.model import Body, Graph
from coldchain.compiler.graph.node import Node, Tensor
from coldchain.compiler.graph.shapes import Shapes
from coldchain.runtimes.arrays import Array

_UNKNOWN = np.iinfo(np.int32).min
# Ops that only move elements about, each with the inputs that say where to.
_MOVING = {
    "StridedSlice": slice(1, None),
    "Slice": slice(1, None),
    "GatherV2": slice(1, None),
    "ConcatV2": slice(-1, None),
    "Pack": slice(0),
}


def simplify_shapes(graph: Graph) -> bool:
    changed = False
    for body in graph.bodies():
        shapes = Shapes(graph, body)
        known: dict[Tensor, Array] = {}  # integer tensors made of sizes, with _UNKNOWN for those that vary
        for node in body.in_order():
            if node.op == "Reshape" and node.inputs[1] in known:
                changed |= _fix_reshape(body, node, known[node.inputs[1]])
            elif (sizes := _sizes(body, node, shapes, known)) is not None:
                known[node.output] = sizes = np.asarray(sizes, node.outputs()[0][1].as_numpy_dtype)
                if _UNKNOWN not in sizes:
                    node.after += map(body.anchor, node.inputs)
                    node.become_constant(sizes)
                    changed = True
    return changed


def _sizes(body: Body, node: Node, shapes: Shapes, known: dict[Tensor, Array]) -> Array | None:
    if node.op in ("Shape", "Size", "Rank"):
        if (shape := shapes[node.inputs[0]]) is None:
            return None
        sizes = [_UNKNOWN if size is None else size for size in shape]
        answers = {"Shape": sizes, "Rank": len(sizes), "Size": _UNKNOWN if None in shape else math.prod(sizes)}
        return np.array(answers[node.op])
    if node.op not in _MOVING or node.outputs()[0][1] not in (tf.int32, tf.int64):
        return None
    values = [known.get(tensor, body.constant(tensor)) for tensor in node.inputs]
    if node.op == "Pack" and any(value is not None and value.ndim == 0 for value in values):
        return np.array([_UNKNOWN if value is None else value for value in values])
    given = [value for value in values if value is not None]
    if known.keys().isdisjoint(node.inputs) or len(given) < len(values):
        return None
    if any(_UNKNOWN in positions for positions in given[_MOVING[node.op]]):
        return None
    results = evaluate(node, given)
    return results[0] if results else None


def _fix_reshape(body: Body, node: Node, sizes: Array) -> bool:
    if (sizes == _UNKNOWN).sum() != 1 or (sizes > 0).sum() != sizes.size - 1:
        return False
    node.inputs[1] = body.add_constant(f"{node.name}/shape", np.maximum(sizes, -1), beside=node.inputs[0])
    return True
