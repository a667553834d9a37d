"""Ops that some target lacks or gets wrong, each written in terms of commoner ones. A target names those it needs."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from coldchain.graph.model import Graph
from coldchain.graph.node import Node
from coldchain.passes.lowering.editing import Rule, apply_rules, sizes_of
from coldchain.passes.lowering.indexing import INDEXING


def formulas_for(*ops: str) -> Callable[[Graph], bool]:
    """The pass that rewrites `ops`."""
    rules = {op: FORMULAS[op] for op in ops}

    def formulas(graph: Graph) -> bool:
        return apply_rules(graph, rules)

    return formulas


def _select(node: Node, condition: Any, then: Any, otherwise: Any) -> Any:
    """Select, unlike SelectV2, matches a vector of conditions with the rows."""
    ranks = [tensor.shape.rank for tensor in (then, otherwise) if tensor.shape.rank is not None]
    if condition.shape.rank is None or (condition.shape.rank == 1 and not ranks):
        return None
    if condition.shape.rank == 1 and ranks[0] > 1:
        condition = tf.reshape(condition, [-1, *[1] * (ranks[0] - 1)])
    return tf.where(condition, then, otherwise)


def _one_hot(node: Node, indices: Any, depth: Any, on: Any, off: Any) -> Any:
    """An index that is negative or too large matches nothing. ONNX counts a negative one from the end."""
    axis = node.attr("axis")
    if axis != -1 and indices.shape.rank is None:
        return None
    places = tf.reshape(tf.range(depth), [-1, *[1] * (0 if axis == -1 else indices.shape.rank - axis)])
    return tf.where(tf.equal(tf.expand_dims(tf.cast(indices, tf.int32), axis), places), on, off)


def _space_to_depth(node: Node, x: Any) -> Any:
    if node.attr("data_format") != "NHWC":
        return None
    block = node.attr("block_size")
    batch, height, width, depth = sizes_of(tf.ensure_shape(x, [None] * 4))
    cells = tf.reshape(x, [batch * (height // block), block, width // block, block * depth])
    return tf.reshape(
        tf.transpose(cells, [0, 2, 1, 3]), [batch, height // block, width // block, block * block * depth]
    )


def _reverse_sequence(node: Node, x: Any, lengths: Any) -> Any:
    if x.shape.rank is None:
        return None
    order = [node.attr("batch_dim"), node.attr("seq_dim")]
    order += [axis for axis in range(x.shape.rank) if axis not in order]
    rows = tf.transpose(x, order)
    batch, steps, *rest = sizes_of(rows)
    step, length = tf.range(steps)[None], tf.cast(lengths, tf.int32)[:, None]
    source = tf.where(step < length, length - 1 - step, step) + tf.range(batch)[:, None] * steps
    turned = tf.gather(tf.reshape(rows, [batch * steps, *rest]), source)
    return tf.transpose(turned, [order.index(axis) for axis in range(len(order))])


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


def _reverse(node: Node, x: Any, axes: Any) -> Any:
    """tf2onnx asks for the tensor's shape and builds a ReverseSequence, where one Gather will do."""
    if (known := tf.get_static_value(axes)) is None or x.shape.rank is None:
        return None
    for axis in known.ravel().tolist():
        x = tf.gather(x, tf.range(sizes_of(x)[axis] - 1, -1, -1), axis=axis)
    return x


def _strided_slice(node: Node, x: Any, begin: Any, end: Any, strides: Any) -> Any:
    """Taking one item of the first axis is a Gather."""
    start = tf.get_static_value(begin)
    masks = [node.attr(f"{name}_mask") for name in ("shrink_axis", "begin", "ellipsis", "new_axis")]
    if start is None or start.shape != (1,) or masks != [1, 0, 0, 0] or not x.shape.rank or not x.shape[0]:
        return None
    return tf.squeeze(x, 0) if x.shape[0] == 1 else tf.gather(x, start[0] % x.shape[0])


def _times_unless_zero(x: Any, value: Any) -> Any:
    return tf.where(tf.equal(x, 0), tf.zeros([], value.dtype), value)


def _batch_matmul(node: Node, x: Any, y: Any) -> Any:
    if not x.dtype == y.dtype == node.attr("Tout"):
        return None
    return tf.raw_ops.BatchMatMulV2(x=x, y=y, adj_x=node.attr("adj_x"), adj_y=node.attr("adj_y"))


FORMULAS: dict[str, Rule] = INDEXING | {
    "BatchMatMulV3": _batch_matmul,
    "BlockLSTM": _block_lstm,
    "BlockLSTMV2": _block_lstm,
    "CheckNumerics": lambda node, x: x,
    "ClipByValue": lambda node, x, low, high: tf.maximum(tf.minimum(x, high), low),
    "DivNoNan": lambda node, x, y: _times_unless_zero(y, x / y),
    "EnsureShape": lambda node, x: x,
    "Erfc": lambda node, x: 1 - tf.math.erf(x),
    "FakeQuantWithMinMaxArgs": _fake_quant,
    "FakeQuantWithMinMaxVars": _fake_quant,
    "FakeQuantWithMinMaxVarsPerChannel": _fake_quant,
    "Inv": lambda node, x: 1 / x,
    "L2Loss": lambda node, x: tf.reduce_sum(tf.square(x)) / 2,
    "MulNoNan": lambda node, x, y: _times_unless_zero(y, x * y),
    "OneHot": _one_hot,
    "PlaceholderWithDefault": lambda node, x: x,
    "ReverseSequence": _reverse_sequence,
    "ReverseV2": _reverse,
    "Rint": lambda node, x: tf.round(x),
    "Select": _select,
    "Softsign": lambda node, x: x / (tf.abs(x) + 1),
    "SpaceToDepth": _space_to_depth,
    "StridedSlice": _strided_slice,
    "Xdivy": lambda node, x, y: _times_unless_zero(x, x / y),
    "Xlog1py": lambda node, x, y: _times_unless_zero(x, x * tf.math.log1p(y)),
    "Xlogy": lambda node, x, y: _times_unless_zero(x, x * tf.math.log(y)),
}
