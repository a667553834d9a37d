"""NaN and the infinities.

Elementwise ops are made to treat them as TensorFlow does. Layers, sorting and the like are not: fused kernels drop
NaN, and even TensorFlow's own answer depends on the processor. So those must get finite values. That is tested once,
where such a value could first arise, and the layers behind it run as fast as ever.
"""

from enum import Flag, auto
from functools import partial, reduce
from operator import or_
from typing import Any

import numpy as np
import tensorflow as tf

from coldchain.compiler.graph.flow import Place
from coldchain.compiler.graph.node import Node, op_set
from coldchain.compiler.targets.domain.analysis import MOVING_OPS, SIZE_OPS, operand_ports, propagate
from coldchain.compiler.targets.domain.conditions import Conditions
from coldchain.runtimes.arrays import is_float


class Holds(Flag):
    """The kinds of value that a tensor may hold, besides positive numbers."""

    NAN = auto()
    PLUS_INF = auto()
    MINUS_INF = auto()
    ZERO = auto()
    NEGATIVE = auto()


_NONE = Holds(0)
_INFINITE = Holds.PLUS_INF | Holds.MINUS_INF
_SPECIAL = Holds.NAN | _INFINITE
_FINITE = Holds.ZERO | Holds.NEGATIVE
_BELOW_ZERO = Holds.NEGATIVE | Holds.MINUS_INF


_SUMS = op_set("Add AddN AddV2 BiasAdd BiasAddV1 Cumsum Mean Sum")
_DIVISIONS = op_set("Div DivNoNan FloorDiv Inv RealDiv Reciprocal TruncateDiv Xdivy")
_LINEAR = MOVING_OPS | _SUMS | op_set("Cast Mul Neg RealDiv Square SquaredDifference Sub Abs")
"""A value that is not finite stays so through these."""
_BOUNDED = op_set("Atan Erf Erfc Relu6 Sigmoid Sign Tanh")
"""These are finite even at the infinities."""
_NEVER_NEGATIVE = op_set("Abs Cosh Erfc Exp Relu Relu6 Sigmoid Softmax Softplus Sqrt Rsqrt Square SquaredDifference")
_REMAINDERS = op_set("FloorMod Mod TruncateMod")
_PARTIAL = op_set("Acos Acosh Asin Atanh Log1p Xlog1py Xlogy")
"""These give NaN or an infinity for some finite values."""
_CLAMPS = op_set("ClipByValue Maximum Minimum Relu Max Min") | _BOUNDED
_UNCLAMPED = {
    op: ~(Holds.PLUS_INF if "Min" in op else Holds.MINUS_INF) for op in op_set("Max Maximum Min Minimum Relu")
}
"""What passes through those that clamp on one side only."""
_TESTS = op_set("IsFinite IsInf IsNan")
_TAKE_ANYTHING = _LINEAR | _DIVISIONS | _CLAMPS | _TESTS | SIZE_OPS | _PARTIAL | op_set("""
    Asinh Ceil Cos Cosh Elu Equal Exp Expm1 Floor Greater GreaterEqual LeakyRelu Less LessEqual Log MulNoNan NotEqual
    OnesLike Prod Rint Round Rsqrt Select SelectV2 Selu Sin Sinh Softplus Softsign Sqrt Tan Where ZerosLike
""")  # fmt: skip
_NO_NAN = op_set("ArgMax ArgMin TopKV2 Unique UniqueV2 UniqueWithCounts")


def _forbidden(conditions: Conditions, node: Node, port: int) -> Holds:
    if node.op in conditions.quirks.needs_finite:
        return _SPECIAL
    if node.op in _TAKE_ANYTHING or (node.op, port) == ("Pow", 0):
        return _NONE
    if node.op in ("Softmax", "LogSoftmax") or ("NonMaxSuppression" in node.op and port):
        return Holds.NAN | Holds.PLUS_INF  # minus infinity is how a score is masked
    return Holds.NAN if node.op in _NO_NAN else _SPECIAL


def limit_special_values(conditions: Conditions) -> None:
    flow = conditions.flow
    given = {name: _anything(flow.graph.main.nodes[name].attr("dtype")) for name in conditions.inputs}
    facts = propagate(flow, given, partial(_result, conditions), or_, _SPECIAL | _FINITE)
    for place, kinds in _at_inputs(conditions, facts).items():
        largest = min(conditions.quirks.largest_float, float(flow.node(place).attr("dtype").real_dtype.max))
        bounds = {"lowest": -largest} if Holds.MINUS_INF in kinds else {}
        conditions.limit(place, takes_nan=False, **bounds, **({"highest": largest} if Holds.PLUS_INF in kinds else {}))
        given[place.tensor.node] &= ~(kinds | Holds.NAN)
    facts = propagate(flow, given, partial(_result, conditions), or_, _SPECIAL | _FINITE)
    for scope, node in conditions.nodes():
        held = [facts[Place(scope, tensor)] for tensor in node.inputs]
        for port, tensor in enumerate(node.inputs):
            if (kinds := _forbidden(conditions, node, port)) & held[port]:
                source = flow.node(Place(scope, tensor))  # zeros need no test, and a padding may yet join its layer
                tested = source.inputs[0] if source.op == "Pad" else tensor
                conditions.require(scope, node, [tested], f"gets no {_words(kinds)}", partial(_holds_any, kinds))
        nan_ports = [
            port for port, kinds in enumerate(held) if Holds.NAN in kinds & ~_forbidden(conditions, node, port)
        ]
        if node.op in ("Max", "Min") and held[0] & _SPECIAL:
            conditions.mend(scope, node, partial(_exact_extreme, node.copy()))
        elif node.op in conditions.quirks.loses_nan and nan_ports and node.attr("DstT") in (None, tf.bool):
            conditions.mend(scope, node, partial(_keeping_nan, nan_ports))


def _anything(dtype: Any) -> Holds:
    return _SPECIAL | _FINITE if dtype.is_floating or dtype.is_complex else _FINITE


def _result(conditions: Conditions, place: Place, node: Node, inputs: list[Holds]) -> Holds:
    """What a node's output may hold, if its inputs are within the domain. Overflow of finite values is left aside."""
    dtype, op = node.outputs()[place.tensor.port][1], node.op
    if node.value is not None and is_float(node.value):
        return _in_constant(node.value)
    if not (dtype.is_floating or dtype.is_complex or dtype == tf.variant) or op in ("OnesLike", "ZerosLike"):
        return _FINITE
    inputs = [kinds & ~_forbidden(conditions, node, port) for port, kinds in enumerate(inputs)]
    operands = [inputs[port] for port in operand_ports(node)] if op in _TAKE_ANYTHING else inputs
    held = reduce(or_, operands, _NONE)
    if op in MOVING_OPS or op in ("Select", "SelectV2", "Minimum", "Max", "Min"):
        capped = op == "Minimum" and any(Holds.PLUS_INF not in kinds for kinds in operands)
        padded = "Pad" in op or "SpaceToBatch" in op or "TensorList" in op
        return held & ~(Holds.PLUS_INF if capped else _NONE) | (Holds.ZERO if padded else _NONE)
    if op == "Maximum":
        return held & ~(_BELOW_ZERO | Holds.ZERO) | _below(operands[0]) & _below(operands[1])
    if op in _SUMS:
        positive = op in ("Add", "AddV2") and not held & _BELOW_ZERO and not Holds.ZERO & operands[0] & operands[1]
        mixed = Holds.NAN if _INFINITE in held else _NONE
        return held & ~Holds.ZERO if positive else held | Holds.ZERO | mixed
    if op in ("Log", "Sqrt", "Rsqrt"):
        pole = {"Log": Holds.MINUS_INF, "Sqrt": Holds.ZERO, "Rsqrt": _INFINITE}[op] if Holds.ZERO in held else _NONE
        own = {"Log": _FINITE, "Sqrt": _NONE, "Rsqrt": Holds.ZERO if Holds.PLUS_INF in held else _NONE}[op]
        return held & (Holds.NAN | Holds.PLUS_INF) | pole | own | (Holds.NAN if held & _BELOW_ZERO else _NONE)
    constants = [conditions.flow.constant(Place(place.scope, tensor)) for tensor in node.inputs[:2]]
    special = held & Holds.NAN | _arising(op, operands, constants)
    if op in _NEVER_NEGATIVE or (op == "Mul" and node.inputs[0] == node.inputs[1]):
        return special & ~Holds.MINUS_INF | Holds.ZERO
    return special | (held & _FINITE if op in ("Mul", "RealDiv", "Cast") and not special else _FINITE)


def _arising(op: str, operands: list[Holds], constants: list[Any]) -> Holds:
    """The values that are not finite which an op may give, apart from a NaN that it only passes on."""
    if op in _PARTIAL or (op == "Pow" and not _is_plain_power(constants[1], operands[0])):
        return _SPECIAL
    if op in _DIVISIONS | _REMAINDERS:
        by_zero = Holds.ZERO in operands[-1] and op != "DivNoNan"
        return _SPECIAL if by_zero or (operands[1:] and operands[0] & _INFINITE) else _NONE
    if op in ("Exp", "Expm1", "Cosh", "Sinh"):
        return _INFINITE if op == "Sinh" else Holds.PLUS_INF
    if op in _BOUNDED or not any(kinds & _INFINITE for kinds in operands[op == "ClipByValue" :]):
        return _NONE
    if op in ("Relu", "Softplus", "Abs", "Square"):
        return Holds.PLUS_INF
    if op in ("Cast", "Neg") or (op in ("Sub", "Mul") and any(c is not None and c.all() for c in constants)):
        return _INFINITE
    return _SPECIAL


def _below(kinds: Holds) -> Holds:
    """What the larger of this tensor and a very low one may hold."""
    kinds &= _BELOW_ZERO | Holds.ZERO
    return kinds | _FINITE if kinds & _BELOW_ZERO else kinds


def _is_plain_power(exponent: Any, base: Holds) -> bool:
    if exponent is None:
        return False
    defined = (exponent % 1 == 0).all() or not base & _BELOW_ZERO
    return bool(defined and ((exponent >= 0).all() or Holds.ZERO not in base))


def _in_constant(value: Any) -> Holds:
    if not value.size or value.dtype.kind == "c":
        return _FINITE
    low, high = float(value.min()), float(value.max())
    found = {Holds.PLUS_INF: high == np.inf, Holds.MINUS_INF: low == -np.inf, Holds.NEGATIVE: low < 0}
    found[Holds.ZERO] = not value.all()
    return _SPECIAL | _FINITE if np.isnan(low) else reduce(or_, (kind for kind in found if found[kind]), _NONE)


def _at_inputs(conditions: Conditions, facts: dict[Place, Holds]) -> dict[Place, Holds]:
    """For each input, the kinds of value that would go straight on to an op that cannot take them."""
    flow, needs = conditions.flow, dict[Place, Holds]()
    pending = [
        (Place(scope, tensor), _forbidden(conditions, node, port))
        for scope, node in conditions.nodes()
        for port, tensor in enumerate(node.inputs)
    ]
    # A model that looks for missing values may have them in some columns and not in others.
    through = _LINEAR
    if not _TESTS.isdisjoint(flow.graph.op_counts()):
        through -= op_set("Gather GatherNd GatherV2 Slice Split SplitV StridedSlice Unpack")
    while pending:
        place, kinds = pending.pop()
        if not (kinds := kinds & facts[place] & ~needs.get(place, _NONE)):
            continue
        needs[place], node = needs.get(place, _NONE) | kinds, flow.node(place)
        if sources := flow.sources.get(place):
            pending += [(source, kinds) for source in sources]
        elif node.op in through or node.op in _CLAMPS:
            either_sign = kinds | _INFINITE if kinds & _INFINITE and node.op not in MOVING_OPS else kinds
            onward = either_sign if node.op in through else kinds & _UNCLAMPED.get(node.op, Holds.NAN)
            pending += [(Place(place.scope, node.inputs[port]), onward) for port in operand_ports(node)]
    return {place: kinds for place, kinds in needs.items() if conditions.is_input(place)}


def _words(kinds: Holds) -> str:
    return {Holds.NAN: "NaN", _SPECIAL: "NaN or infinity"}.get(kinds, "NaN or positive infinity")


def _holds_any(kinds: Holds, x: Any) -> Any:
    """It compares with no large constant, which a lower precision could not hold."""
    x = tf.cast(tf.math.real(x) + tf.math.imag(x) if x.dtype.is_complex else x, tf.float32)
    if kinds == Holds.NAN:
        return tf.math.is_nan(x)
    part = x if Holds.MINUS_INF in kinds else tf.where(x < 0, 0.0, x)
    return tf.math.is_nan(part - part)


def _keeping_nan(ports: list[int], result: Any, *inputs: Any) -> Any:
    lost = reduce(or_, (tf.math.is_nan(inputs[port]) for port in ports))
    return tf.where(lost, tf.constant(np.nan if result.dtype.is_floating else True, result.dtype), result)


def _exact_extreme(node: Node, result: Any, x: Any, axes: Any) -> Any:
    """Runtimes pass over NaN, and some start from the lowest finite number."""

    def anywhere(flags: Any) -> Any:
        return tf.reduce_sum(tf.cast(flags, tf.float32), axes, node.attr("keep_dims")) > 0

    start = tf.constant(-np.inf if node.op == "Max" else np.inf, x.dtype)
    result = tf.where(anywhere(tf.not_equal(x, start)), result, start)
    return tf.where(anywhere(tf.math.is_nan(x)), tf.constant(np.nan, x.dtype), result)
