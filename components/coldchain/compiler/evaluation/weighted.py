"""The common metrics for many resamples at once, since a thousand calls of scikit-learn on each slice take minutes.

Each function prepares one model's rows, and returns a function from weights to values. The weights have a row for each
resample, which says how often each example was drawn. The tests hold every one to scikit-learn's result.
"""

from collections.abc import Callable

import numpy as np

from coldchain.compiler.evaluation.predictions import Predictions
from coldchain.runtimes.arrays import Array

Weighted = Callable[[Array], Array]
Prepare = Callable[[Predictions], Weighted]
Ranking = Callable[[Array, Array], Array]
"""From the weights of the hits and of the misses at each distinct score, highest first, to a value."""


def _mean(losses: Array) -> Weighted:
    return lambda weights: np.asarray(weights @ losses.astype(np.float64, copy=False) / len(losses))


def _sums(groups: Array, count: int) -> Weighted:
    """The weight of each group's rows."""
    narrow = groups.astype(np.min_scalar_type(count))
    return lambda weights: np.array([np.bincount(narrow, row, count) for row in weights])


def _ranks(values: Array) -> tuple[Array, Array]:
    """The distinct values in order, and each one's place among them, in less memory than `np.unique` takes for that."""
    distinct = np.unique(values)
    return distinct, np.searchsorted(distinct, values)


def accuracy(model: Predictions) -> Weighted:
    return _mean(model.labels == model.predicted)


def _counts(model: Predictions) -> Callable[[Array], tuple[Array, Array, Array]]:
    """For each class, the weight of the rows that were rightly given it, that have it, and that were given it."""
    count = model.classes + 1  # the last stands for answers that no label has
    pairs, cells = _ranks(model.labels.astype(np.int64) * count + model.predicted)
    labels, predicted = np.divmod(pairs, count)
    confusion = _sums(cells, len(pairs))
    true, given = _sums(labels, count), _sums(predicted, count)
    return lambda weights: (true((found := confusion(weights)) * (labels == predicted)), true(found), given(found))


def balanced_accuracy(model: Predictions) -> Weighted:
    counts = _counts(model)

    def compute(weights: Array) -> Array:
        right, true, _ = counts(weights)
        return np.asarray(np.nanmean(right / true, axis=1))

    return compute


def per_class(model: Predictions, kind: str, average: str) -> Weighted:
    """Precision, recall or F1."""
    if average == "micro":
        return accuracy(model)
    counts = _counts(model)

    def compute(weights: Array) -> Array:
        right, true, given = counts(weights)
        values = np.nan_to_num(right / {"precision": given, "recall": true, "f1": (true + given) / 2}[kind])
        if average == "binary":
            return np.asarray(values[:, 1])
        return np.asarray(np.average(values, axis=1, weights=true if average == "weighted" else true + given > 0))

    return compute


def ranked(ranking: Ranking, model: Predictions) -> Weighted:
    sides = []
    for hits, scores in model.against_the_rest():
        distinct, ranks = _ranks(-scores)
        sides.append(_sums(ranks + len(distinct) * ~hits, 2 * len(distinct)))
    return lambda weights: np.nanmean([ranking(*np.hsplit(side(weights), 2)) for side in sides], axis=0)


def roc_auc(hits: Array, misses: Array) -> Array:
    ordered = np.vecdot(misses, hits.cumsum(1)) - np.vecdot(misses, hits) / 2
    return np.asarray(ordered / (hits.sum(1) * misses.sum(1)))


def average_precision(hits: Array, misses: Array) -> Array:
    found = hits.cumsum(1)
    return np.asarray((hits * found / np.maximum(found + misses.cumsum(1), 1)).sum(1) / hits.sum(1))


def _true_scores(model: Predictions) -> Array:
    """The probability that each row's own class was given."""
    assert model.scores is not None
    if model.binary:
        return np.where(model.labels == 1, model.scores, 1 - model.scores)
    return np.asarray(model.scores[np.arange(len(model.labels)), model.labels])


def log_loss(model: Predictions) -> Weighted:
    scores = _true_scores(model)
    least = np.finfo(scores.dtype).eps
    return _mean(-np.log(scores.clip(least, 1 - least)))


def brier(model: Predictions) -> Weighted:
    assert model.scores is not None
    if model.binary:
        return _mean((1 - _true_scores(model)) ** 2)
    squares = np.square(model.scores).sum(1) - 2 * _true_scores(model) + 1
    return _mean(squares / 2 if model.classes == 2 else squares)


def mae(model: Predictions) -> Weighted:
    return _mean(np.abs(model.predicted - model.labels))


def mape(model: Predictions) -> Weighted:
    return _mean(np.abs(model.predicted - model.labels) / np.maximum(np.abs(model.labels), np.finfo(np.float64).eps))


def mse(model: Predictions) -> Weighted:
    return _mean(np.square(model.predicted - model.labels))


def rmse(model: Predictions) -> Weighted:
    squared = mse(model)
    return lambda weights: np.sqrt(squared(weights))


def r2(model: Predictions) -> Weighted:
    centred = model.labels - model.labels.mean()
    errors, mean, squares = mse(model), _mean(centred), _mean(np.square(centred))
    return lambda weights: 1 - errors(weights) / (squares(weights) - np.square(mean(weights)))
