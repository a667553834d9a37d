"""The scale of a float output on each probe: what its error is a share of.

It is the output's largest value, with two corrections. A column that is small on every probe has its own scale, so
that pixel coordinates do not hide a fault in scores. And where the source's own result moves a lot when its input
moves by a rounding, no correct variant can be closer than that, so the scale grows to match.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from coldchain.compiler.checks.differences import distances, magnitudes
from coldchain.compiler.checks.reference.tolerances import Precision
from coldchain.runtimes.arrays import Array

_WIDEST_AXIS = 4096
_FEWEST_VALUES = 6  # a column with fewer that are not zero may be small by chance
_COLUMN_MARGIN = 2
_LEAST_SHARE = 0.01  # of 1, or of the output if that is smaller: runtimes approximate exp, tanh and the like
_NOISE_MARGIN = 16  # the noise is measured once, and may have come out small
_MOST_GROWTH_ON_REAL_INPUTS = 2
_EDGE_MARGIN = 4  # an edge probe looks for jumps, and its values are not moved to measure the noise


@dataclass(frozen=True)
class Profile:
    """The largest magnitude in an array: overall, and at each index of each axis that may be one of columns."""

    top: float
    columns: dict[int, Array]

    @classmethod
    def of(cls, sizes: Array) -> Self:
        columns = {axis: sizes.max(others, initial=0) for axis, others in _axes(sizes).items()}
        return cls(float(sizes.max(initial=0)), columns)


@dataclass(frozen=True)
class Measured:
    """What is kept of one output on one probe, until all probes have run."""

    real: bool
    shape: tuple[int, ...]
    values: Profile
    counts: dict[int, Array]
    noise: Profile | None
    edge: bool

    @classmethod
    def of(cls, value: Array, nudged: Array | None, *, real: bool, edge: bool = False) -> Self:
        """`nudged` is the source's result for inputs that differ by a rounding."""
        sizes = np.minimum(magnitudes(value), 1e300)
        counts = {axis: np.count_nonzero(sizes, others).astype(np.int32) for axis, others in _axes(sizes).items()}
        noise = None
        if nudged is not None and nudged.shape == value.shape:
            noise = Profile.of(np.minimum(magnitudes(distances(value, nudged)), sizes.max(initial=0)))
        return cls(real, value.shape, Profile.of(sizes), counts, noise, edge)


def scales_of(measured: Sequence[Measured], precision: Precision) -> list[Array]:
    """For each probe, an array that broadcasts to the output. Nothing of the real probes goes into the others'."""
    every, measured = measured, [item for item in measured if not item.edge]
    real, made_up = ([item for item in measured if item.real == wanted] for wanted in (True, False))
    usual = float(np.median([item.values.top for item in made_up] or [0]))
    columns, least = _small_columns(made_up), _least(made_up, precision)
    for_made_up = (
        _scale(item, [item], max(item.values.top, usual / 4), least, columns, precision, np.inf) for item in made_up
    )
    top = max((item.values.top for item in real), default=0)
    real_columns, real_least = _small_columns(measured), _least(real if top else measured, precision)
    nudged = [item for item in real if item.noise]
    for_real = (
        _scale(item, nudged, top, real_least, real_columns, precision, _MOST_GROWTH_ON_REAL_INPUTS) for item in real
    )
    at_edges = (
        _EDGE_MARGIN * _scale(item, [item], max(item.values.top, usual), least, {}, precision, np.inf)
        for item in every
        if item.edge
    )
    return [next(at_edges if item.edge else for_real if item.real else for_made_up) for item in every]


def _axes(value: Array) -> dict[int, tuple[int, ...]]:
    axes = range(value.ndim)
    return {axis: tuple(set(axes) - {axis}) for axis in axes if 1 < value.shape[axis] <= _WIDEST_AXIS}


def _least(measured: Sequence[Measured], precision: Precision) -> float:
    top = max((item.values.top for item in measured), default=0)
    return max(_LEAST_SHARE * min(top or 1, 1), precision.least_scale)


def _small_columns(measured: Sequence[Measured]) -> dict[int, tuple[Array, Array]]:
    """For each axis of fixed size, each column's bound over all probes: as a value, and as a share of the output."""
    shown = [item for item in measured if item.values.top]
    if len({len(item.shape) for item in measured}) != 1 or not shown:
        return {}
    found = {}
    for axis in shown[0].values.columns:
        if len({item.shape[axis] for item in measured}) == 1:
            steady = np.sum([item.counts[axis] for item in shown], 0) >= _FEWEST_VALUES
            value = np.max([item.values.columns[axis] for item in shown], 0)
            share = np.max([item.values.columns[axis] / item.values.top for item in shown], 0)
            value, share = (np.where(steady, bound * _COLUMN_MARGIN, np.inf) for bound in (value, share))
            if min(share.min(), value.min() / max(item.values.top for item in shown)) < 0.5:
                found[axis] = value, share
    return found


def _scale(
    item: Measured,
    nudged: Sequence[Measured],
    top: float,
    least: float,
    columns: dict[int, tuple[Array, Array]],
    precision: Precision,
    most_growth: float,
) -> Array:
    def growth(noise: float) -> float:
        return max(1, _NOISE_MARGIN * noise / precision.tolerance)

    top, noises = max(top, least), [other.noise for other in nudged if other.noise]
    scale = np.asarray(top * min(growth(max((noise.top for noise in noises), default=0) / top), most_growth))
    for axis, (value, share) in columns.items():
        own = np.clip(np.minimum(value, share * top), least, top)
        own *= growth(max((float((noise.columns[axis] / own).max()) for noise in noises), default=0))
        scale = np.minimum(scale, own.reshape([-1] + [1] * (len(item.shape) - axis - 1)))
    return scale
