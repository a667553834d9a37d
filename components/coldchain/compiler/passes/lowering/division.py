"""Quotients and remainders that are right to the last bit, where that bit decides a whole step.

`floor(x / y)` is off by one if the quotient is, so it matters whether a runtime divides or multiplies by a reciprocal.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from coldchain.compiler.graph.model import Body, Graph
from coldchain.compiler.graph.node import Node, op_set
from coldchain.compiler.passes.lowering.rules import Rule, apply_rules, same_op

_STEPS = op_set("Ceil Equal Floor Greater GreaterEqual Less LessEqual NotEqual Rint Round")
_ARITHMETIC = frozenset({"Add", "AddV2", "Sub", "Mul", "RealDiv", "Div"})
_PASSING = _ARITHMETIC | {"Abs", "ExpandDims", "Identity", "Maximum", "Minimum", "Neg", "Reshape", "SelectV2"}


def _before_steps(graph: Graph, rules: dict[str, Rule]) -> bool:
    """Apply `rules` to the float32 nodes whose results are rounded or compared."""

    def passed_on(node: Node) -> list[str]:
        return [tensor.node for tensor in node.inputs] if node.op in _PASSING else []

    def stepped(body: Body) -> list[Node]:
        steps = [n for n in body if n.op in _STEPS or (n.op == "Cast" and n.attr("DstT").is_integer)]
        names = body.ancestors(
            [x.node for step in steps if "/domain/" not in step.name for x in step.inputs], passed_on
        )
        return [body.nodes[name] for name in names]

    chosen = {id(node) for body in graph.bodies() for node in stepped(body) if node.attr("T") == tf.float32}
    return apply_rules(graph, rules, lambda body, node: id(node) in chosen)


def multiply_by_reciprocals(graph: Graph) -> bool:
    """Turn a division by a constant into a product with its reciprocal, as a TensorFlow session does."""

    def rule(node: Node, x: Any, y: Any) -> Any:
        return None if (known := tf.get_static_value(y)) is None or not np.all(known) else x * (np.float32(1) / known)

    return _before_steps(graph, {"RealDiv": rule, "Div": rule})


def round_quotients(graph: Graph) -> bool:
    """Spell out `x // y` for floats. LiteRT and TF.js would divide in double precision, by which 1 // 0.1 is 9."""

    def rule(node: Node, x: Any, y: Any) -> Any:
        if not x.dtype.is_floating:
            return None
        quotient = x / y
        return (
            tf.floor(quotient)
            if node.op == "FloorDiv"
            else tf.where(quotient < 0, -tf.floor(-quotient), tf.floor(quotient))
        )

    return apply_rules(graph, {"FloorDiv": rule, "TruncateDiv": rule})


def keep_divisions(graph: Graph) -> bool:
    """Hide constant divisors from a converter that would multiply by their reciprocals."""

    def rule(node: Node, x: Any, y: Any) -> Any:
        return None if tf.get_static_value(y) is None else x / tf.where(tf.math.is_nan(x), x, y)

    return _before_steps(graph, {"RealDiv": rule})


def round_each_step(graph: Graph) -> bool:
    """Force each rounding, for a runtime that multiplies by any divisor's reciprocal and regroups sums and products."""

    def rule(node: Node, x: Any, y: Any) -> Any:
        result = same_op(node, x, y)
        if node.op not in ("RealDiv", "Div"):
            return _unfusable(result)
        corrected = result + _unfusable(_remainder(x, result, y) / y)
        return tf.where(tf.math.is_nan(corrected), result, corrected)

    return _before_steps(graph, dict.fromkeys(_ARITHMETIC, rule))


def _unfusable(x: Any) -> Any:
    """`x`, in a form that no converter joins with the arithmetic around it."""
    return tf.where(tf.math.is_nan(x), np.float32(np.nan), x)


def _remainder(x: Any, quotient: Any, y: Any) -> Any:
    """x - quotient * y without the product's rounding, by Dekker's method: halves of 12 bits multiply exactly."""

    def halves(value: Any) -> tuple[Any, Any]:
        spread = _unfusable(value * 4097)
        high = _unfusable(spread - _unfusable(spread - value))
        return high, value - high

    (a, b), (c, d), product = halves(quotient), halves(y), _unfusable(quotient * y)
    return _unfusable(x - product) - _unfusable(((a * c - product) + a * d + b * c) + b * d)


def exact_fmod(x: Any, y: Any) -> Any:
    """C's fmod. A first round brings a quotient of up to 48 bits down to what a float holds."""
    rest, size = tf.abs(x), tf.abs(y)
    for _ in range(2):
        rest = _remainder(rest, tf.round(rest / size), size)
    rest = tf.where(rest < 0, rest + size, rest)
    return tf.where(x < 0, -rest, rest)


def float_remainders(fmod: Callable[[Any, Any], Any]) -> Callable[[Graph], bool]:
    """The pass for a converter that writes `x - floor(x / y) * y`, by which 1 % 0.1 is 0 and not nearly 0.1."""

    def rule(node: Node, x: Any, y: Any) -> Any:
        if not x.dtype.is_floating:
            return None
        rest = fmod(x, y)
        if node.op != "FloorMod":
            return rest
        return tf.where(tf.not_equal(rest, 0) & tf.not_equal(rest < 0, y < 0), rest + y, rest)

    return lambda graph: apply_rules(graph, dict.fromkeys(("FloorMod", "TruncateMod"), rule))


def long_division(node: Node, x: Any, y: Any, wide: Any = tf.int32) -> Any:
    """For a runtime that adds and multiplies the type `wide` exactly, wrapping around, but cannot divide it.

    Each float32 estimate settles over 21 more bits of the quotient.
    """
    dtype, x, y = x.dtype, tf.cast(x, wide), tf.cast(y, wide)
    quotient = tf.zeros([], wide)
    for _ in range(wide.size // 2):
        quotient += tf.cast(tf.cast(x - quotient * y, tf.float32) / tf.cast(y, tf.float32), wide)
    for _ in range(2):
        rest = x - quotient * y
        over, under = (y > 0) & (rest >= y) | (y < 0) & (rest <= y), (y > 0) & (rest < 0) | (y < 0) & (rest > 0)
        quotient += tf.cast(over, wide) - tf.cast(under, wide)
    if not node.op.startswith("Floor"):
        quotient += tf.cast(tf.not_equal(quotient * y, x) & (quotient < 0), wide)
    return tf.cast(x - quotient * y if node.op.endswith("Mod") else quotient, dtype)
