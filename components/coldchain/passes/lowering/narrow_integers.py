"""For a target that holds every integer in 32 bits: wrap 8-bit and 16-bit results around, as their own type would."""

import numpy as np
import tensorflow as tf

from coldchain.graph.model import Graph

_NARROW = (tf.int8, tf.uint8, tf.int16, tf.uint16)
_OVERFLOWING = frozenset(
    {"Cast", "Add", "AddV2", "AddN", "Sub", "Mul", "Neg", "Abs", "Square", "Sum", "Prod", "Cumsum"}
)


def wrap_narrow_integers(graph: Graph) -> None:
    """Run this last and once: the graph's types no longer agree, so only such a target can read it."""
    for body in graph.bodies():
        for node in body:
            if node.op not in _OVERFLOWING or (dtype := node.outputs()[0][1]) not in _NARROW:
                continue
            exact = node.copy()
            exact.name = body.fresh_name(f"{node.name}/exact")
            body.nodes[exact.name] = exact
            lowest = body.add_constant(f"{node.name}/lowest", np.int32(dtype.min))
            count = body.add_constant(f"{node.name}/count", np.int32(dtype.max - dtype.min + 1))
            shifted = body.add("Sub", f"{node.name}/shifted", [exact.output, lowest], T=tf.int32)
            wrapped = body.add("FloorMod", f"{node.name}/wrapped", [shifted.output, count], T=tf.int32)
            node.become("AddV2", [wrapped.output, lowest], T=tf.int32)
