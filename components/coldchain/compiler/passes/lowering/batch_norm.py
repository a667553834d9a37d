"""Write the fused batch norms that no fold could remove as plain arithmetic.

Runtimes disagree on the layouts that they take, and several ignore `is_training` without a word.
"""

from typing import Any

import tensorflow as tf

from coldchain.compiler.graph.model import Graph
from coldchain.compiler.graph.node import Node
from coldchain.compiler.passes.lowering.rules import apply_rules

_OPS = ("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")


def decompose_batch_norm(graph: Graph) -> bool:
    """Decompose each fused batch norm, unless the graph reads the statistics of one and not only its result."""
    for body in graph.bodies():
        if any(tensor.port and body.nodes[tensor.node].op in _OPS for node in body for tensor in node.inputs):
            return False
    return apply_rules(graph, dict.fromkeys(_OPS, _batch_norm))


def _batch_norm(node: Node, x: Any, scale: Any, offset: Any, mean: Any, variance: Any) -> Any:
    layout = node.attr("data_format")
    channel = layout.index("C")

    def per_channel(vector: Any) -> Any:
        return tf.reshape(vector, [-1, *[1] * (len(layout) - channel - 1)])

    wide = tf.cast(x, scale.dtype)
    if node.attr("is_training"):
        axes = [axis for axis in range(len(layout)) if axis != channel]
        mean = tf.reduce_mean(wide, axes, keepdims=True)
        variance = tf.reduce_mean(tf.square(wide - mean), axes, keepdims=True)
    else:
        mean, variance = per_channel(mean), per_channel(variance)
    factor = tf.math.rsqrt(variance + node.attr("epsilon")) * per_channel(scale)
    return tf.cast((wide - mean) * factor + per_channel(offset), x.dtype)
