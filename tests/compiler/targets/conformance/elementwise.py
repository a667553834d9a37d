"""Rows for ops that treat each item by itself."""

import inspect

import keras
import numpy as np
import tensorflow as tf

from tests.compiler.targets.conformance.rows import (
    FLOAT_PAIRS,
    INF,
    MAGNITUDES,
    NAN,
    cycled,
    floats,
    integer_pairs,
    integers,
    row,
)
from tests.models import normal

raw = tf.raw_ops

_OF_ONE_FLOAT = """
    Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cosh Erf Erfc Exp Expm1 Floor Inv IsFinite IsInf IsNan LeakyRelu
    Log1p Neg OnesLike Reciprocal Relu Relu6 Rint Round Rsqrt Sigmoid Sign Sinh Softplus Softsign Sqrt Square Tanh
    ZerosLike
"""
_OF_TWO_FLOATS = """
    Add AddV2 ApproximateEqual Atan2 Div DivNoNan Equal FloorDiv FloorMod Greater GreaterEqual Less LessEqual Maximum
    Minimum Mul MulNoNan NotEqual Pow RealDiv SquaredDifference Sub TruncateDiv TruncateMod Xdivy Xlog1py Xlogy
"""
_OF_ONE_INTEGER = "Abs Invert Neg Relu Sign Square"
_OF_TWO_INTEGERS = """
    AddV2 BitwiseAnd BitwiseOr BitwiseXor Div Equal FloorDiv FloorMod Greater GreaterEqual Less LessEqual Maximum
    Minimum Mul NotEqual SquaredDifference Sub TruncateDiv TruncateMod
"""
_FLAGS = [(cycled([1, 0, 1, 0], dtype=bool), cycled([1, 1, 0], dtype=bool)), (np.zeros(0, bool),) * 2]
_WIDE = ("int32", "int64")


def _op(name):
    """The raw op, taking its inputs in order."""
    function = getattr(raw, name)
    return lambda *inputs: function(**dict(zip(inspect.signature(function).parameters, inputs, strict=False)))


def _within(low, high):
    return [x for x in MAGNITUDES if ((low <= x) & (x <= high)).all()]


def _shifts(dtype):
    return [(x, cycled([0, 1, 5, 17], dtype=dtype)[: len(x)]) for x in integers(dtype, 19)]


def _casts():
    """A float that an integer type cannot hold has no defined result."""
    held = {"int32": _within(-2e9, 2e9), "int64": [*_within(-2e9, 2e9), cycled([3e9, -1e15])], "uint8": _within(0, 255)}
    for dtype, calls in (held | dict.fromkeys(["bool", "float16"], MAGNITUDES)).items():
        tolerance = 1e-3 if dtype == "float16" else 0
        calls = [cycled([0.3, 7.9, 2]), *calls]
        yield row(f"Cast/float32 to {dtype}", lambda x, to=dtype: tf.cast(x, to), calls, tolerance=tolerance)
    for source in (*_WIDE, "uint8", "int8"):
        for to in sorted({"float32", "int32", "int64", "uint8", "bool"} - {source}):
            yield row(f"Cast/{source} to {to}", lambda x, to=to: tf.cast(x, to), integers(source, 19))
    yield row("Cast/bool", lambda x, y: [tf.cast(x, "float32"), tf.cast(y, "int64")], _FLAGS)


def _choices():
    def calls(values):
        return [(cycled([1, 0, 0], len(x), dtype=bool), x, x[::-1].copy()) for x in values]

    yield row("Select", _op("Select"), calls(MAGNITUDES))
    yield row("SelectV2", _op("SelectV2"), calls(MAGNITUDES))
    for dtype in (*_WIDE, "uint8"):
        yield row(f"SelectV2/{dtype}", _op("SelectV2"), calls(integers(dtype, 19)))


_BOUNDARIES = [cycled([18, 25, 40, 17.999998, 25.000002]), *MAGNITUDES]
_IDS = [np.int32([3, -7, 0]), np.int32([16628, 20001, 40001]), np.int32([2_000_000, -2_000_000]), np.int32([2**30])]

ROWS = [
    *(row(name, _op(name), MAGNITUDES, floor=2e-7) for name in ("Elu", "Log", "Selu")),
    *(row(name, _op(name), MAGNITUDES) for name in _OF_ONE_FLOAT.split()),
    *(
        row(name, _op(name), [*_within(-300, 300), cycled([NAN, INF, 1]), cycled([1e4, 1e7])], tolerance=3e-4)
        for name in ("Sin", "Cos", "Tan")
    ),
    *(row(name, _op(name), FLOAT_PAIRS) for name in _OF_TWO_FLOATS.split()),
    *(row(f"{name}/{dtype}", _op(name), integers(dtype, 19)) for name in _OF_ONE_INTEGER.split() for dtype in _WIDE),
    *(row(f"{name}/{dtype}", _op(name), integer_pairs(dtype)) for name in _OF_TWO_INTEGERS.split() for dtype in _WIDE),
    *(
        row(f"{name}/uint8", _op(name), integer_pairs("uint8"))
        for name in ("AddV2", "Mul", "Sub", "Less", "Maximum", "FloorDiv")
    ),
    *(row(f"{name}/{dtype}", _op(name), _shifts(dtype)) for name in ("LeftShift", "RightShift") for dtype in _WIDE),
    *(row(f"Pow/{dtype}", lambda x: x**3, integers(dtype, 19)[:4]) for dtype in _WIDE),
    *(
        row(
            f"ClipByValue/{dtype}",
            lambda x: raw.ClipByValue(t=x, clip_value_min=-5, clip_value_max=2**30 + 1),
            integers(dtype, 19),
        )
        for dtype in _WIDE
    ),
    *(row(name, _op(name), _FLAGS) for name in ("LogicalAnd", "LogicalOr")),
    row("LogicalNot", lambda x, y: ~x, _FLAGS),
    row("Equal/bool", tf.equal, _FLAGS),
    *_casts(),
    *_choices(),
    row("AddN", lambda x: tf.add_n([x, x * 2, -x]), MAGNITUDES),
    row("AddN/int64", lambda x: tf.add_n([x, x, x]), integers("int64", 19)),
    row("BiasAdd", lambda x: tf.nn.bias_add(x, normal(5)), floats(3, 5)),
    row("BiasAddV1", lambda x: raw.BiasAddV1(value=x, bias=normal(5)), floats(3, 5)),
    row("ClipByValue", lambda x: raw.ClipByValue(t=x, clip_value_min=-1.0, clip_value_max=2.5), MAGNITUDES),
    row("Maximum/clip", lambda x: tf.clip_by_value(x, -1, 2.5), MAGNITUDES),
    row("GreaterEqual/constant", lambda x: [x >= 0, x > 0.5, x < 0, x <= 0.5, ~(x < 1)], MAGNITUDES),
    row("FloorDiv/constant", lambda x: [x // 0.1, x // 3, x % 0.1, x % -3], _within(-300, 300)),
    row(
        "RealDiv/constant",
        tf.function(lambda x: [tf.floor(x / 0.1), tf.cast(x / 0.3, tf.int32), x / 255 >= 0.2]),
        [np.float32(np.arange(-400, 400) / 10), np.float32(np.arange(256))],
    ),
    row(
        "Floor/affine",
        lambda x: [tf.floor(x * 0.1 + 0.7), tf.floor((x + 0.3) * 10), x * 0.1 * 3 > 0.9],
        [np.float32(np.arange(-400, 400) / 10), np.float32(np.arange(256))],
    ),
    row(
        "Pow/constant",
        lambda x: [x**2, x**0.5, x**-1, x**3, x**-0.5, x**0, 2**x],
        [x for x in MAGNITUDES if x.all() and not np.isinf(x).any()],
    ),
    row(
        "Log/of a sigmoid",
        lambda x: [tf.math.log(tf.sigmoid(x)), tf.math.log(tf.nn.softplus(x))],
        [*_within(-90, 5), cycled([9, 12])],
        tolerance=1e-3,
    ),
    row("Sigmoid/swish", lambda x: tf.nn.silu(x) + 1, MAGNITUDES),
    row("Erfc/gelu", lambda x: [tf.nn.gelu(x) + 1, tf.nn.gelu(x, approximate=True) + 1], MAGNITUDES),
    row("Relu6/hard swish", lambda x: x * tf.nn.relu6(x + 3) / 6, MAGNITUDES),
    row("Bucketize", lambda x: raw.Bucketize(input=x, boundaries=[18, 25, 40]), _BOUNDARIES),
    row("Bucketize/int64", lambda x: raw.Bucketize(input=x, boundaries=[0, 3, 2**24 + 2]), integers("int64", 19)),
    row(
        "Bucketize/one-hot",
        keras.layers.Discretization([18.0, 25.0, 40.0], output_mode="one_hot"),
        [x[:, None] for x in _BOUNDARIES],
    ),
    *(
        row(f"FloorMod/hash of {dtype}", lambda x: (x * 1009 + 17) % 1000, [x.astype(dtype) for x in _IDS])
        for dtype in _WIDE
    ),
    row("CheckNumerics", lambda x: tf.debugging.check_numerics(x, "x") * 2, MAGNITUDES),
    row(
        "FakeQuantWithMinMaxArgs",
        lambda x: tf.quantization.fake_quant_with_min_max_args(x, -1, 2),
        MAGNITUDES,
        floor=2e-2,
    ),
    row(
        "FakeQuantWithMinMaxVars",
        lambda x: tf.quantization.fake_quant_with_min_max_vars(x, -1, 2),
        MAGNITUDES,
        floor=2e-2,
    ),
    row(
        "FakeQuantWithMinMaxVarsPerChannel",
        lambda x: tf.quantization.fake_quant_with_min_max_vars_per_channel(x, [-1, -2], [2, 1]),
        floats(9, 2),
        floor=2e-2,
    ),
]
