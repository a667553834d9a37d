"""Smoothing (SmoothQuant): how to centre and rescale each channel of an activation, so that 8 bits lose less of it."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple, TypeVar

import numpy as np

from coldchain.runtimes.arrays import Array

Key = TypeVar("Key")


class Channels(NamedTuple):
    """What calibration saw of a tensor, along its last axis."""

    mean: Array
    deviation: Array
    reach: Array
    """The furthest from the mean."""


def channel_statistics(calls: Iterable[Mapping[Key, Array]]) -> dict[Key, Channels]:
    """For each tensor that had any rows."""
    parts: dict[Key, list[list[Array]]] = {}
    for values in calls:
        for key, value in values.items():
            if value.size:
                rows = np.nan_to_num(value.reshape(-1, value.shape[-1]), posinf=0, neginf=0).astype(float)
                parts.setdefault(key, []).append([rows.mean(0), rows.var(0), rows.min(0), rows.max(0)])
    found = {}
    for key, part in parts.items():
        means, variances, lows, highs = np.swapaxes(part, 0, 1)
        mean, deviation = means.mean(0), np.sqrt(variances.mean(0) + means.var(0))
        reach = np.maximum(highs.max(0) - mean, mean - lows.min(0))
        found[key] = Channels(mean.astype(np.float32), deviation, reach)
    return found


def smoothing_scales(channels: Channels, readers: list[Array], strength: float, *, by_row: bool) -> Array:
    """What to divide each channel by. `readers` are the weights that multiply it, with a row for each channel.

    Where one scale must hold a whole tensor, the largest values count. Where each row gets its own (`by_row`), the
    usual ones do. A channel that hardly moved in calibration is not magnified, since it may move later.
    """
    weights = np.concatenate(readers, 1)
    usual, largest = (channels.deviation, np.linalg.norm(weights, axis=1)), (channels.reach, np.abs(weights).max(1))
    sizes = usual if by_row else largest
    given, weight = (np.maximum(item, max(np.median(item) / 4, item.max() / 1e4, 1e-12)) for item in sizes)
    return np.asarray(given**strength / weight ** (1 - strength), np.float32)
