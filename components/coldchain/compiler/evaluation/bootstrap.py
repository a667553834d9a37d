"""Paired bootstrap intervals: both models are scored on the same resampled rows, many times over."""

import warnings
from collections.abc import Mapping
from functools import partial

import numpy as np

from coldchain.compiler.evaluation.metrics import Metric
from coldchain.compiler.evaluation.predictions import Predictions
from coldchain.compiler.evaluation.weighted import Weighted
from coldchain.runtimes.arrays import Array

_WEIGHTS_AT_ONCE = 1 << 16  # more would not fit in the processor's cache


def resamples_for(rows: int) -> int:
    """1,000 up to 50,000 rows, falling to 200 from 250,000."""
    return min(max(50_000_000 // rows, 200), 1000)


def intervals(
    metrics: Mapping[str, Metric], candidate: Predictions, baseline: Predictions, resamples: int
) -> dict[str, tuple[float, float]]:
    """The middle 95% of each metric's differences. The seed is fixed, so the same rows give the same interval."""
    rows, random = len(candidate.labels), np.random.default_rng(0)
    scorers = {name: (_scorer(metric, candidate), _scorer(metric, baseline)) for name, metric in metrics.items()}
    differences: dict[str, list[float]] = {name: [] for name in metrics}
    step = max(1, _WEIGHTS_AT_ONCE // rows)
    with warnings.catch_warnings(action="ignore"):  # a resample may lack a class, and its value is then NaN
        for start in range(0, resamples if metrics else 0, step):
            draws = random.integers(rows, size=(min(step, resamples - start), rows))
            weights = np.array([np.bincount(drawn, minlength=rows) for drawn in draws], np.float64)
            for name, (ours, theirs) in scorers.items():
                differences[name].extend(ours(weights) - theirs(weights))
    found = {}
    for name, values in differences.items():
        if 2 * len(defined := np.array(values)[np.isfinite(values)]) > resamples:
            low, high = np.percentile(defined, [2.5, 97.5])
            found[name] = float(low), float(high)
    return found


def _scorer(metric: Metric, model: Predictions) -> Weighted:
    return metric.fast(model) if metric.fast else partial(_one_by_one, metric, model)


def _one_by_one(metric: Metric, model: Predictions, weights: Array) -> Array:
    rows = np.arange(len(model.labels))
    return np.array([metric.value(model.take(rows.repeat(counts))) for counts in weights.astype(int)], np.float64)
