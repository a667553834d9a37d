"""Make 8-bit and 16-bit integers wrap around as TensorFlow's do, in targets that widen or saturate them."""

import numpy as np
import tensorflow as tf

from coldchain.compiler.graph.model import Body, Graph
from coldchain.compiler.graph.node import Node, Tensor

_NARROW = (tf.int8, tf.uint8, tf.int16, tf.uint16)
_COMPARISONS = frozenset({"Less", "LessEqual", "Greater", "GreaterEqual"})
_ARITHMETIC = frozenset({"Add", "AddV2", "AddN", "Sub", "Mul", "Neg", "Abs", "Square", "Sum", "Prod", "Cumsum"})


def wrap_narrow_integers(graph: Graph) -> None:
    """Compute in int32, and bring the result into range before it is narrowed. Run this once."""
    for body in graph.bodies():
        for node in body:
            if node.op in _COMPARISONS and node.attr("T") in _NARROW:  # LiteRT has these for wider types only
                node.inputs = _widened(body, node)
                node.set(T=tf.int32)
            if node.op not in (*_ARITHMETIC, "Cast") or (dtype := node.outputs()[0][1]) not in _NARROW:
                continue
            wide = node.inputs if node.op == "Cast" else _widened(body, node)
            exact = body.add(node.op, f"{node.name}/exact", wide, **node.attrs)
            exact.set(**{"DstT" if node.op == "Cast" else "T": tf.int32})
            lowest = body.add_constant(f"{node.name}/lowest", np.int32(dtype.min))
            count = body.add_constant(f"{node.name}/count", np.int32(dtype.max - dtype.min + 1))
            for op, operand in (("Sub", lowest), ("FloorMod", count), ("AddV2", lowest)):
                exact = body.add(op, f"{node.name}/wrapped", [exact.output, operand], T=tf.int32)
            node.become("Cast", [exact.output], SrcT=tf.int32, DstT=dtype)


def _widened(body: Body, node: Node) -> list[Tensor]:
    dtype = node.attr("T")
    return [
        body.add("Cast", f"{node.name}/wide", [x], SrcT=dtype, DstT=tf.int32).output if body.dtype(x) == dtype else x
        for x in node.inputs
    ]
