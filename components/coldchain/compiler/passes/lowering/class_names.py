"""Look up the text of a class's number in a table, since few runtimes can write a number as text."""

from functools import partial

import numpy as np
import tensorflow as tf

from coldchain.compiler.graph.evaluate import evaluate
from coldchain.compiler.graph.model import Body, Graph
from coldchain.compiler.graph.node import Tensor
from coldchain.compiler.graph.shapes import Shapes
from coldchain.compiler.passes.lowering.rules import build

_KEEPING_VALUES = ("Cast", "ExpandDims", "Identity", "Reshape", "Squeeze", "StridedSlice")


def tabulate_class_names(graph: Graph) -> bool:
    """It fires on an AsString of an argmax or of top-k's indices, over a fixed number of classes."""
    changed = False
    for body in graph.bodies():
        shapes = Shapes(graph, body)
        for node in body:
            if node.op == "AsString" and (count := _class_count(body, node.inputs[0], shapes)):
                names = evaluate(node, [np.arange(count, dtype=node.attr("T").as_numpy_dtype)])
                if names:
                    lookup = partial(tf.gather, names[0])
                    node.become("Identity", build(graph, body, node.name, lookup, node.inputs, shapes), T=tf.string)
                    changed = True
    return changed


def _class_count(body: Body, tensor: Tensor, shapes: Shapes) -> int | None:
    while (node := body.nodes[tensor.node]).op in _KEEPING_VALUES and body.dtype(tensor) in (tf.int32, tf.int64):
        tensor = node.inputs[0]
    if node.op in ("ArgMax", "ArgMin"):
        axis = body.constant(node.inputs[1])
    else:
        axis = np.array(-1) if (node.op, tensor.port) == ("TopKV2", 1) else None
    shape = None if axis is None else shapes[node.inputs[0]]
    return shape[axis.item()] if shape and axis is not None else None
