"""The metrics: scikit-learn's by name, and the user's own."""

import inspect
import math
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from sklearn import metrics as sk

from coldchain.compiler.evaluation import weighted
from coldchain.compiler.evaluation.labels import Truth
from coldchain.compiler.evaluation.predictions import Predictions
from coldchain.compiler.user_code import user_object, user_traceback
from coldchain_registry.bundle.digests import file_digest
from coldchain_registry.errors import UsageError, suggestion


@dataclass(frozen=True)
class Metric:
    compute: Callable[[Predictions], Any]
    regression: bool | None
    """Whether it is for regression or for classification. None if it does not say."""
    fast: weighted.Prepare | None = None
    """The same for many resamples at once. Without it, `compute` is called for each."""
    needs_scores: bool = False
    digest: str | None = None
    """Of the user's file."""

    def value(self, model: Predictions) -> float | None:
        """None where it is not defined."""
        if self.needs_scores and model.scores is None:
            return None
        with warnings.catch_warnings(action="ignore"):
            value = float(self.compute(model))
        return value if math.isfinite(value) else None


def _plain(function: Callable[..., Any], regression: bool, fast: weighted.Prepare | None = None) -> Metric:
    return Metric(lambda model: function(model.labels, model.predicted), regression, fast)


def _averaged(function: Callable[..., Any], kind: str, average: str | None) -> Metric:
    """With no `average` it is that of class 1 in a binary task, and otherwise the mean over the classes."""

    def chosen(model: Predictions) -> str:
        return average or ("binary" if model.binary else "macro")

    return Metric(
        lambda model: function(model.labels, model.predicted, average=chosen(model), zero_division=0),
        False,
        lambda model: weighted.per_class(model, kind, chosen(model)),
    )


def _ranking(function: Callable[..., Any], fast: weighted.Ranking) -> Metric:
    """With more than two classes, the mean over those among the labels of each against the rest."""

    def compute(model: Predictions) -> float:
        values = [function(hits, scores) for hits, scores in model.against_the_rest()]
        return float(np.mean(values)) if values else math.nan

    return Metric(compute, False, partial(weighted.ranked, fast), needs_scores=True)


def _scored(function: Callable[..., Any], fast: weighted.Prepare) -> Metric:
    return Metric(
        lambda model: function(model.labels, model.scores, labels=list(range(model.classes))), False, fast, True
    )


_BUILT_IN = {
    "accuracy": _plain(sk.accuracy_score, False, weighted.accuracy),
    "balanced_accuracy": _plain(sk.balanced_accuracy_score, False, weighted.balanced_accuracy),
    **{
        f"{kind}_{average}" if average else kind: _averaged(function, kind, average)
        for kind, function in (("precision", sk.precision_score), ("recall", sk.recall_score), ("f1", sk.f1_score))
        for average in (None, "macro", "weighted", "micro")
    },
    "matthews_corrcoef": _plain(sk.matthews_corrcoef, False),
    "cohen_kappa": _plain(sk.cohen_kappa_score, False),
    "roc_auc": _ranking(sk.roc_auc_score, weighted.roc_auc),
    "average_precision": _ranking(sk.average_precision_score, weighted.average_precision),
    "log_loss": _scored(sk.log_loss, weighted.log_loss),
    "brier": _scored(sk.brier_score_loss, weighted.brier),
    "mae": _plain(sk.mean_absolute_error, True, weighted.mae),
    "mse": _plain(sk.mean_squared_error, True, weighted.mse),
    "rmse": _plain(sk.root_mean_squared_error, True, weighted.rmse),
    "mape": _plain(sk.mean_absolute_percentage_error, True, weighted.mape),
    "r2": _plain(partial(sk.r2_score, force_finite=False), True, weighted.r2),
    "median_absolute_error": _plain(sk.median_absolute_error, True),
    "max_error": _plain(sk.max_error, True),
    "explained_variance": _plain(partial(sk.explained_variance_score, force_finite=False), True),
}
_OTHER_NAMES = {
    "auc": "roc_auc",
    "pr_auc": "average_precision",
    "brier_score_loss": "brier",
    "mean_absolute_error": "mae",
    "mean_squared_error": "mse",
    "root_mean_squared_error": "rmse",
    "mean_absolute_percentage_error": "mape",
}
DEFAULTS = {
    "binary": ("accuracy", "precision", "recall", "f1", "roc_auc", "log_loss"),
    "multiclass": ("accuracy", "balanced_accuracy", "f1", "log_loss"),
    "regression": ("mae", "rmse", "r2"),
}


def find_metric(name: str, function: str | None = None) -> Metric:
    if function:
        return _own_metric(function)
    key = name.lower().replace("-", "_").removesuffix("_score")
    if (metric := _BUILT_IN.get(_OTHER_NAMES.get(key, key))) is None:
        raise UsageError(f"There is no metric {name!r}.{suggestion(key, _BUILT_IN)} Your own needs a function.")
    return metric


def implied_kind(metrics: Iterable[Metric]) -> bool | None:
    """Whether the metrics are for regression, if they say and agree."""
    kinds = {metric.regression for metric in metrics} - {None}
    return kinds.pop() if len(kinds) == 1 else None


def for_task(name: str, metric: Metric, truth: Truth, model: Predictions) -> Metric:
    """`metric`, if it can be computed for this task from what the model gives."""
    if metric.regression not in (None, truth.task == "regression"):
        raise UsageError(f"The metric {name} is not for this task, which is {truth.task}.")
    if metric.needs_scores and model.scores is None:
        raise UsageError(f"The metric {name} needs scores, and the model's output gives none.")
    return metric


def _own_metric(text: str) -> Metric:
    """The function takes labels and predictions, and the scores too if it has a third parameter with no default."""
    path, _, name = text.rpartition(":")
    file = Path(path)
    if not file.is_file():
        raise UsageError(f"The file {file} of the metric function {name} does not exist.")
    digest, function = file_digest(file), user_object(file, name)
    if not callable(function):
        raise UsageError(f"{name} in {file.name} is not a function.")
    parameters = inspect.signature(function).parameters.values()
    needs_scores = (
        sum(item.default is item.empty and item.kind <= item.POSITIONAL_OR_KEYWORD for item in parameters) > 2
    )

    def compute(model: Predictions) -> float:
        arrays = [model.labels, model.predicted, model.scores][: 2 + needs_scores]
        try:
            return float(function(*(np.array(item) for item in arrays)))  # it may change what it is given
        except MemoryError:
            raise
        except Exception as error:
            raise UsageError(
                f"The metric function {name} failed. It must return a number, or nan where it is not defined.\n"
                f"{user_traceback(error, file)}"
            ) from error

    return Metric(compute, None, None, needs_scores, digest)
