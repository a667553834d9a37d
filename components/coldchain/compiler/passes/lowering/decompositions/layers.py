"""Decompositions of ops that are a whole layer."""

from typing import Any

import numpy as np
import tensorflow as tf

from coldchain.compiler.graph.node import Node
from coldchain.compiler.passes.lowering.rules import Rule


def _fake_quant(node: Node, x: Any, low: Any = None, high: Any = None) -> Any:
    """As TensorFlow does it, the range is nudged so that zero is one of the levels."""
    low, high = (node.attr("min"), node.attr("max")) if low is None else (low, high)
    first, last = float(node.attr("narrow_range")), 2.0 ** node.attr("num_bits") - 1
    step = (tf.convert_to_tensor(high) - low) / (last - first)
    zero = tf.floor(tf.clip_by_value(first - low / step, first, last) + 0.5)
    lowest = (first - zero) * step
    return tf.floor((tf.minimum(tf.maximum(x, lowest), (last - zero) * step) - lowest) / step + 0.5) * step + lowest


def _block_lstm(
    node: Node, length: Any, x: Any, c: Any, h: Any, kernel: Any, to_i: Any, to_f: Any, to_o: Any, bias: Any
) -> Any:
    """The outputs are i, cs, f, o, ci, co and h for each step, and zero from step `length` on."""
    peephole, clip = float(node.attr("use_peephole")), node.attr("cell_clip")

    def step(earlier: tuple[Any, ...], inputs: Any) -> tuple[Any, ...]:
        c, h = earlier[1], earlier[6]
        i, ci, f, o = tf.split(tf.matmul(tf.concat([inputs, h], 1), kernel) + bias, 4, 1)
        if node.op == "BlockLSTMV2":
            ci, f = f, ci
        i = tf.sigmoid(i + c * (to_i * peephole))
        f = tf.sigmoid(f + (node.attr("forget_bias") or 0.0) + c * (to_f * peephole))
        cs = tf.tanh(ci) * i + c * f
        cs = tf.clip_by_value(cs, -clip, clip) if clip > 0 else cs
        o = tf.sigmoid(o + cs * (to_o * peephole))
        return i, cs, f, o, tf.tanh(ci), tf.tanh(cs), tf.tanh(cs) * o

    counted = tf.reshape(tf.range(tf.shape(x)[0]) < tf.cast(length, tf.int32), [-1, 1, 1])
    return [tf.where(counted, steps, tf.zeros([], x.dtype)) for steps in tf.scan(step, x, (c, c, c, c, c, c, h))]


def _local_response(node: Node, x: Any) -> Any:
    if x.shape.rank != 4 or x.shape[3] is None:
        return None
    channels = np.arange(x.shape[3])
    near = np.abs(channels - channels[:, None]) <= node.attr("depth_radius")
    energy = tf.nn.conv2d(tf.square(x), near[None, None].astype(np.float32), 1, "VALID")
    return x * tf.pow(node.attr("bias") + node.attr("alpha") * energy, -node.attr("beta"))


def _cross_entropy(node: Node, logits: Any, labels: Any) -> Any:
    """The outputs are the loss and its gradient."""
    if labels.dtype.is_integer:
        labels = tf.cast(tf.equal(tf.cast(labels, tf.int32)[:, None], tf.range(tf.shape(logits)[1])), logits.dtype)
    logs = tf.nn.log_softmax(logits)
    terms = tf.where(tf.equal(labels, 0), tf.zeros([], logs.dtype), labels * logs)
    return -tf.reduce_sum(terms, 1), tf.exp(logs) - labels


RULES: dict[str, Rule] = {
    "BlockLSTM": _block_lstm,
    "BlockLSTMV2": _block_lstm,
    "FakeQuantWithMinMaxArgs": _fake_quant,
    "FakeQuantWithMinMaxVars": _fake_quant,
    "FakeQuantWithMinMaxVarsPerChannel": _fake_quant,
    "LRN": _local_response,
    "SoftmaxCrossEntropyWithLogits": _cross_entropy,
    "SparseSoftmaxCrossEntropyWithLogits": _cross_entropy,
}
