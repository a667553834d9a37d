"""Decompositions of elementwise ops, sums and products."""

from functools import reduce
from itertools import zip_longest
from typing import Any

import numpy as np
import tensorflow as tf

from coldchain.compiler.graph.node import Node
from coldchain.compiler.passes.lowering.division import long_division
from coldchain.compiler.passes.lowering.rules import Rule, same_op


def _times_unless_zero(x: Any, value: Any) -> Any:
    return tf.where(tf.equal(x, 0), tf.zeros([], value.dtype), value)


def _sum_of_terms(node: Node, *terms: Any) -> Any:
    return reduce(tf.add, terms) if terms[0].dtype.is_numeric else None


def _batch_matmul(node: Node, x: Any, y: Any) -> Any:
    adjoints = {name: node.attr(name) for name in ("adj_x", "adj_y")}
    if x.dtype == y.dtype == node.attr("Tout"):
        return tf.raw_ops.BatchMatMulV2(x=x, y=y, **adjoints)
    if not x.dtype == y.dtype == tf.int8 or any(adjoints.values()) or y.shape.rank is None or not y.shape[-2]:
        return None
    # Keras's quantized layers. float32 holds a sum of this many products of int8 exactly.
    parts = [min(1024, y.shape[-2] - start) for start in range(0, y.shape[-2], 1024)]
    left, right = (tf.split(tf.cast(side, tf.float32), parts, axis) for side, axis in ((x, -1), (y, -2)))
    products = (tf.raw_ops.BatchMatMulV2(x=a, y=b) for a, b in zip(left, right, strict=True))
    return reduce(tf.add, (tf.cast(product, node.attr("Tout")) for product in products))


def _broadcast_product(node: Node, x: Any, y: Any) -> Any:
    """Broadcast the batches first. TF.js repeats the shorter one as a whole, which is wrong where heads share keys."""
    if x.shape.rank is None or y.shape.rank is None or min(x.shape.rank, y.shape.rank) < 3:
        return None
    pairs = list(zip_longest(reversed(x.shape[:-2]), reversed(y.shape[:-2]), fillvalue=1))
    if all((a == 1) == (b == 1) for a, b in pairs) or any(set(side) == {1} for side in zip(*pairs, strict=True)):
        return None
    return same_op(node, x + tf.zeros_like(y[..., :1, :1]), y + tf.zeros_like(x[..., :1, :1]))


def _log_softmax(node: Node, x: Any) -> Any:
    """LogSoftmax as arithmetic, since OpenVINO moves a transposition past its own op and keeps the axis."""
    shifted = x - tf.reduce_max(x, -1, keepdims=True)
    return shifted - tf.math.log(tf.reduce_sum(tf.exp(shifted), -1, keepdims=True))


def _erf(node: Node, x: Any) -> Any:
    """Abramowitz and Stegun's formula 7.1.26, which is off by at most 1.5e-7."""
    t = 1 / (1 + 0.3275911 * tf.abs(x))
    series = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))))
    return tf.sign(x) * (1 - series * tf.exp(-tf.square(x)))


def _floor_div(node: Node, x: Any, y: Any) -> Any:
    """A quotient that is rounded down. tf2onnx rounds a negative quotient of integers up."""
    if x.dtype not in (tf.int32, tf.int64):
        return None
    quotient = tf.truncatediv(x, y)
    quotient -= tf.cast(tf.not_equal(quotient * y, x) & tf.not_equal(x < 0, y < 0), x.dtype)
    return quotient if node.op == "FloorDiv" else x - quotient * y


def _integer_div(node: Node, x: Any, y: Any) -> Any:
    """A quotient that is rounded towards zero, for a runtime that can only round down."""
    if not x.dtype.is_integer:
        return None
    return x // y + tf.cast(tf.not_equal(x % y, 0) & tf.not_equal(x < 0, y < 0), x.dtype)


def _truncated_div(node: Node, x: Any, y: Any) -> Any:
    """For a runtime that cannot divide int64, or that only rounds down."""
    return long_division(node, x, y, tf.int64) if x.dtype == tf.int64 else _integer_div(node, x, y)


def _from_the_front(node: Node, x: Any, axis: Any) -> Any:
    """The same op with a positive axis. Given a negative one, TF.js accumulates along another."""
    if (known := tf.get_static_value(axis)) is None or known >= 0 or x.shape.rank is None:
        return None
    return same_op(node, x, tf.constant(known + x.shape.rank, axis.dtype))


def _running_product(node: Node, x: Any, axis: Any) -> Any:
    """A cumulative product in rounds, each of which doubles the number of factors in every place."""
    if (known := tf.get_static_value(axis)) is None or x.shape.rank is None or (size := x.shape[known]) is None:
        return _from_the_front(node, x, axis)

    def shifted(values: Any, distance: int) -> Any:
        places = np.arange(size) + (distance if node.attr("reverse") else -distance)
        inside = ((places >= 0) & (places < size)).reshape(-1, *[1] * (x.shape.rank - 1 - known % x.shape.rank))
        return tf.where(inside, tf.gather(values, places % size, axis=int(known)), tf.ones([], x.dtype))

    x = shifted(x, 1) if node.attr("exclusive") else x
    for power in range((size - 1).bit_length()):
        x *= shifted(x, 2**power)
    return x


def _integer_mean(node: Node, x: Any, axes: Any) -> Any:
    if not x.dtype.is_integer:
        return None
    total, count = (tf.reduce_sum(item, axes, node.attr("keep_dims")) for item in (x, tf.ones_like(x)))
    return tf.sign(total) * (tf.abs(total) // count)


_ONE_LINERS: dict[str, Rule] = {
    "Abs": lambda node, x: tf.maximum(x, -x) if x.dtype in (tf.int32, tf.int64) else None,
    "Acos": lambda node, x: tf.atan2(tf.sqrt((1 - x) * (1 + x)), x),
    "Asin": lambda node, x: tf.atan2(x, tf.sqrt((1 - x) * (1 + x))),
    "Atan": lambda node, x: tf.atan2(x, tf.ones_like(x)),
    "CheckNumerics": lambda node, x: x,
    "ClipByValue": lambda node, x, low, high: tf.maximum(tf.minimum(x, high), low),
    "DivNoNan": lambda node, x, y: _times_unless_zero(y, x / y),
    "Erfc": lambda node, x: 1 - tf.math.erf(x),
    "EuclideanNorm": lambda node, x, axes: tf.sqrt(tf.reduce_sum(tf.square(x), axes, node.attr("keep_dims"))),
    "Inv": lambda node, x: 1 / x,
    "IsInf": lambda node, x: tf.abs(x) > x.dtype.max,
    "L2Loss": lambda node, x: tf.reduce_sum(tf.square(x)) / 2,
    "MulNoNan": lambda node, x, y: _times_unless_zero(y, x * y),
    "Rint": lambda node, x: tf.round(x),
    "Softplus": lambda node, x: tf.nn.relu(x) + tf.math.log(1 + tf.exp(-tf.abs(x))),  # exp(x) overflows from 89 on
    "Softsign": lambda node, x: x / (tf.abs(x) + 1),
    "Square": lambda node, x: x * x if x.dtype.is_integer else None,  # TF.js squares an integer as a float
    "Tan": lambda node, x: tf.sin(x) / tf.cos(x),
    "TruncateMod": lambda node, x, y: tf.sign(x) * (tf.abs(x) % tf.abs(y)),
    "Xdivy": lambda node, x, y: _times_unless_zero(x, x / y),
    "Xlog1py": lambda node, x, y: _times_unless_zero(x, x * tf.math.log1p(y)),
    "Xlogy": lambda node, x, y: _times_unless_zero(x, x * tf.math.log(y)),
}
RULES: dict[str, Rule] = {
    **_ONE_LINERS,
    "AddN": _sum_of_terms,
    "BatchMatMulV2": _broadcast_product,
    "BatchMatMulV3": _batch_matmul,
    "Cumprod": _running_product,
    "Cumsum": _from_the_front,
    "Div": _integer_div,
    "Erf": _erf,
    "FloorDiv": _floor_div,
    "FloorMod": _floor_div,
    "LogSoftmax": _log_softmax,
    "Mean": _integer_mean,
    "TruncateDiv": _truncated_div,
}
