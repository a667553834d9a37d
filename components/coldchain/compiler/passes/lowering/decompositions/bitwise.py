"""Decompositions of the bitwise ops into integer arithmetic.

No constant is beyond 2**30, and no step of a right shift or a logical op is larger than its operands or its result.
So they hold in a runtime that computes int64 as int32.
"""

from typing import Any

import numpy as np
import tensorflow as tf

from coldchain.compiler.graph.node import Node
from coldchain.compiler.passes.lowering.rules import Rule

_OF_BITS = {"BitwiseAnd": np.bitwise_and, "BitwiseOr": np.bitwise_or, "BitwiseXor": np.bitwise_xor}
_LONGEST_STEP = 16


def _in_signed_integers(rule: Rule) -> Rule:
    """Apply a rule to int32 or int64 operands. It also gets the number of bits that the op's own type has."""

    def widened(node: Node, *operands: Any) -> Any:
        if (dtype := operands[0].dtype) == tf.uint64:
            return None
        wide = tf.int64 if dtype.max > tf.int32.max else tf.int32
        return tf.cast(rule(node, 8 * dtype.size, *(tf.cast(x, wide) for x in operands)), dtype)

    return widened


def _logical(node: Node, bits: int, x: Any, y: Any) -> Any:
    """Look up four bits at a time in a table. What is left of a number in the end is its sign, 0 or -1."""
    for value, mask in ((x, tf.get_static_value(y)), (y, tf.get_static_value(x))):
        if node.op == "BitwiseAnd" and mask is not None and not mask.ndim and 0 < mask < 2**30 and not mask & mask + 1:
            return value % (int(mask) + 1)
    table = _OF_BITS[node.op].outer(np.arange(16), np.arange(16)).ravel().astype(np.int32)

    def looked_up(first: Any, second: Any) -> Any:
        return tf.cast(tf.gather(table, tf.cast(first * 16 + second, tf.int32)), x.dtype)

    digits = []
    for _ in range(bits // 4):
        higher_x, higher_y = x // 16, y // 16
        digits.append(looked_up(x - higher_x * 16, y - higher_y * 16))
        x, y = higher_x, higher_y
    result = -looked_up(-x, -y)
    for digit in reversed(digits):
        result = result * 16 + digit
    return result


def _shift(node: Node, bits: int, x: Any, distance: Any) -> Any:
    """TensorFlow shifts by at least nothing, and by at most one less than the type has bits."""
    known = tf.get_static_value(distance)
    farthest = bits - 1 if known is None else int(np.clip(known.max(initial=0), 0, bits - 1))
    left = tf.maximum(tf.minimum(tf.cast(tf.minimum(distance, bits), tf.int32), bits - 1), 0)
    powers = (2 ** np.arange(_LONGEST_STEP + 1)).astype(x.dtype.as_numpy_dtype)
    for _ in range(max(1, -(-farthest // _LONGEST_STEP))):
        step = tf.minimum(left, _LONGEST_STEP)
        factor, left = tf.gather(powers, step), left - step
        x = x * factor if node.op == "LeftShift" else x // factor
    return x


RULES: dict[str, Rule] = {
    **dict.fromkeys(_OF_BITS, _in_signed_integers(_logical)),
    **dict.fromkeys(("LeftShift", "RightShift"), _in_signed_integers(_shift)),
    "Invert": _in_signed_integers(lambda node, bits, x: (node.attr("T").max if node.attr("T").is_unsigned else -1) - x),
}
