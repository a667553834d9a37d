"""Sizes of arrays, and of the differences between them."""

import numpy as np

from coldchain.runtimes.arrays import Array, is_float

FLOAT32_TOLERANCE = 2e-4


def widened(value: Array) -> Array:
    return value.astype(np.complex128 if value.dtype.kind == "c" else np.float64)


def magnitudes(value: Array) -> Array:
    """Absolute values, with zero for NaN and infinity."""
    return np.asarray(np.nan_to_num(np.abs(widened(value)), nan=0, posinf=0))


def largest(value: Array) -> float:
    return float(magnitudes(value).max(initial=0))


def distances(expected: Array, found: Array) -> Array:
    """How far apart the elements of two arrays of one shape are.

    Whatever must be equal is infinitely far if it is not: integers, text, NaN and infinity.
    """
    if not is_float(expected):
        return np.where(expected == found, 0.0, np.inf)
    expected, found = widened(expected), widened(found)
    with np.errstate(all="ignore"):
        apart = np.abs(expected - found)
    same = (expected == found) | (np.isnan(expected) & np.isnan(found))
    return np.where(same, 0.0, np.where(np.isnan(apart), np.inf, apart))


def beyond(expected: Array, found: Array, tolerance: float) -> Array:
    """Which elements differ by more than `tolerance` of the largest value."""
    return np.asarray(distances(expected, found) > (tolerance * largest(expected) if is_float(expected) else 0))


def agree(expected: Array, found: Array, tolerance: float) -> bool:
    return expected.shape == found.shape and not beyond(expected, found, tolerance).any()


def describe(value: Array) -> str:
    return f"{'string' if value.dtype.kind in 'OSU' else value.dtype.name}{list(value.shape)}"
