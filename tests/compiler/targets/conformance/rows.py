"""A row of the conformance table, and the awkward values that rows are called on."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from tests.models import normal

NAN, INF = np.nan, np.inf


@dataclass(frozen=True)
class Row:
    """`name` is an op, and after a slash what sets this row apart. `build` applies it to the arrays of one call.

    The first call is an ordinary one, which every target that takes the row must answer. A size that differs
    between calls is dynamic.
    """

    name: str
    build: Callable
    calls: list[tuple]
    tolerance: float = 1e-4
    """Of the largest value in a call's result."""
    floor: float = 1e-35
    """The error that is always allowed. It is raised where TensorFlow's own kernel subtracts nearly equal numbers."""
    any_empty: bool = False
    """Whether all empty results are alike, since the other sizes that TensorFlow gives them depend on its kernels."""

    @property
    def op(self):
        return self.name.partition("/")[0]

    def at_fixed_sizes(self):
        """With no dynamic size, for which converters write other ops."""
        calls = [call for call in self.calls if list(map(np.shape, call)) == list(map(np.shape, self.calls[0]))]
        return replace(self, name=f"{self.name}/fixed", calls=calls)


def row(name, build, calls, **options):
    return Row(name, build, [call if isinstance(call, tuple) else (call,) for call in calls], **options)


def cycled(values, *shape, dtype="float32"):
    """19 items by default, which reach both the vector loop of a kernel and its tail."""
    return np.resize(np.array(values, dtype), shape or 19)


def spoiled(x, value):
    """A copy with `value` in about every seventh place."""
    x = x.copy()
    x.reshape(-1)[1::7] = value
    return x


def whole(*shape, low=-9, high=10, dtype="int32", seed=0):
    return np.random.default_rng(seed).integers(low, high, shape).astype(dtype)


def floats(*shape, free=(0,), sizes=(0, 1, 5)):
    """Ordinary values, other sizes on each `free` axis, ties, NaN and infinities."""
    x = normal(*shape)
    resized = [normal(*shape[:axis], size, *shape[axis + 1 :], seed=size) for axis in free for size in sizes]
    odd = [spoiled(x, value) for value in (NAN, INF, -INF)] + [np.full_like(x, value) for value in (0, NAN, INF, -INF)]
    return [x, *resized, np.round(x), x * 1e-7, x * 1e4, *odd]


def integers(dtype, *shape):
    """Small ones, other batch sizes, and neighbours that float32, int32 and float64 in turn cannot tell apart."""
    limits, x = np.iinfo(dtype), whole(*shape, dtype="int64")
    small = [x, whole(0, *shape[1:]), whole(1, *shape[1:]), x * 1777, x * 0]
    if limits.min == 0:
        small = list(map(np.abs, small))
    bases = [
        base for base in (2**24, -(2**27), 2**31 - 10, 2**31 + 10, -(2**33), 2**53) if limits.min < base < limits.max
    ]
    return [item.astype(dtype) for item in (*small, *(x + base for base in bases))]


MAGNITUDES = [
    normal(19),
    normal(0),
    normal(1),
    cycled([0, -0.0, 1, -1, 0.5, -0.5, 1.5, 2.5, -2.5, 6, 2, 3]),
    cycled([0.1, 0.3, 0.7, 0.9, 0.49999997, -0.49999997]),
    cycled([0.9999999, -0.9999999, 1.0000001]),
    *(
        np.float32(sign * size * np.linspace(1, 1.2, 19))
        for size in (1e-20, 1e-7, 1e-3, 4, 20, 70, 200, 1e7, 1e30)
        for sign in (1, -1)
    ),
    *(cycled([value, 0.5]) for value in (NAN, INF, -INF)),
]
"""For a function of one float. Each call has one magnitude, so that the tolerance is a relative one."""


def _crossed(values, dtype="float32"):
    return tuple(side.ravel() for side in np.meshgrid(*[np.array(values, dtype)] * 2))


FLOAT_PAIRS = [
    (normal(19), normal(19, seed=1)),
    (normal(0), normal(0)),
    (normal(1), normal(19)),
    _crossed([1, -1, 0.5, 2, -2, 3, 0.1, -0.1, 0.3, 7]),
    (np.float32(np.arange(-40, 41) / 10), np.float32([0.1])),
    _crossed([1e-7, -1e-7, 3e-7]),
    _crossed([1e10, 7, -3e9]),
    _crossed([0, -0.0, 1, -2]),
    _crossed([NAN, 0, 1, -2]),
    _crossed([INF, -INF, 0, 1, -2]),
]


def integer_pairs(dtype):
    """No divisor is zero."""
    divisors = cycled([3, -4, 1000, 1, -1, 7, 1009] if np.iinfo(dtype).min else [3, 4, 100, 1, 7], dtype=dtype)
    values = integers(dtype, 19)
    return [(x, divisors[: len(x)]) for x in values] + [(x, np.roll(x, 1) | 1) for x in values[3:]]
