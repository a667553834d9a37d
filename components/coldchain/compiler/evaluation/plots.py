"""The points that a page draws for one model."""

import numpy as np
from sklearn.calibration import calibration_curve
from sklearn.metrics import confusion_matrix, roc_curve

from coldchain.compiler.evaluation.labels import Truth
from coldchain.compiler.evaluation.predictions import Predictions
from coldchain.config.evaluation import Plots, Points
from coldchain.runtimes.arrays import Array

_MOST_CLASSES = 20
_POINTS = 400


def plots_of(model: Predictions, truth: Truth) -> Plots:
    if truth.task == "regression":
        rows = np.random.default_rng(0).choice(len(model.labels), min(_POINTS, len(model.labels)), replace=False)
        return Plots(scatter=_points(model.labels[rows], model.predicted[rows]))
    shown = np.sort(np.argsort(-np.bincount(model.labels, minlength=model.classes), kind="stable")[:_MOST_CLASSES])
    roc, calibration = [], []
    for hits, scores in model.against_the_rest() if model.binary else ():
        false, true, _ = roc_curve(hits, scores)
        evenly = np.unique(np.searchsorted(false + true, np.linspace(0, 2, _POINTS)).clip(max=len(true) - 1))
        roc = _points(false[evenly], true[evenly])
    if model.scores is not None:
        hits, scores = (
            (model.labels, model.scores) if model.binary else (model.labels == model.predicted, model.scores.max(1))
        )
        share, mean = calibration_curve(hits.astype(int), scores, pos_label=1, n_bins=10, strategy="quantile")
        calibration = _points(mean, share)
    return Plots(
        classes=[truth.classes[number] for number in shown],
        confusion=confusion_matrix(model.labels, model.predicted, labels=shown).tolist(),
        roc=roc,
        calibration=calibration,
    )


def _points(across: Array, up: Array) -> Points:
    return list(zip(across.tolist(), up.tolist(), strict=True))
