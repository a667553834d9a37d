"""What a model's output says: a class with its probabilities, or a number."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import expit, softmax

from coldchain.compiler.evaluation.labels import Truth, class_places
from coldchain.compiler.evaluation.running import Run, as_text
from coldchain.runtimes.arrays import Array, is_float
from coldchain_registry.errors import CheckFailed, UsageError
from coldchain_registry.promotion.evaluation.options import EvaluationOptions

_ROUNDING = 1e-5


@dataclass(frozen=True)
class Predictions:
    """One model's answers beside the labels. Classes are numbered from 0."""

    classes: int
    """How many there are, or 0 for regression."""
    labels: Array
    predicted: Array
    scores: Array | None = None
    """Probabilities: in a binary task that of class 1, and otherwise one for each class."""
    logits: bool = False
    binary: bool = False

    def against_the_rest(self) -> Iterator[tuple[Array, Array]]:
        """For each class to rank by, which rows have it, and its scores. Nothing if the labels are all alike."""
        present = np.unique(self.labels)
        if self.scores is None or len(present) < 2:
            return
        for number in [1] if self.binary else present:
            yield self.labels == number, self.scores if self.binary else self.scores[:, number]

    def take(self, rows: Array | slice) -> Self:
        scores = None if self.scores is None else self.scores[rows]
        return replace(self, labels=self.labels[rows], predicted=self.predicted[rows], scores=scores)


def interpret(run: Run, truth: Truth, options: EvaluationOptions) -> Predictions:
    answers, count, binary = run.answers, len(truth.classes), truth.task == "binary"
    width, what = answers.shape[1], f'Output "{run.output}" of {run.uri}'
    for row in np.flatnonzero(~np.isfinite(answers).all(1))[:1] if is_float(answers) else ():
        raise CheckFailed(f"{what} is not a finite number for row {run.numbers[row]} of {run.file}.")
    if truth.task == "regression":
        if width > 1 or answers.dtype == object:
            raise UsageError(f"{what} is not one number for each row, which regression needs.")
        return Predictions(0, truth.labels, answers[:, 0].astype(np.float64))
    if width == 1 and not is_float(answers):
        return Predictions(count, truth.labels, _named_classes(answers[:, 0], truth, options, what), binary=binary)
    if max(width, 2) != count or answers.dtype == object:
        raise UsageError(f"{what} has {width} values for each row, and not a score for each of {count} classes.")
    scores, logits = _probabilities(answers)
    if binary:
        positive = np.ascontiguousarray(scores[:, -1])
        return Predictions(
            count, truth.labels, (positive > options.threshold).astype(np.int32), positive, logits, binary
        )
    scores = np.hstack([1 - scores, scores]) if width == 1 else scores
    return Predictions(count, truth.labels, scores.argmax(1).astype(np.int32), scores, logits)


def _probabilities(answers: Array) -> tuple[Array, bool]:
    """Scores outside 0 to 1 are logits. Those within, as from a lower precision, are made to add up to 1."""
    if answers.min() < -_ROUNDING or answers.max() > 1 + _ROUNDING:
        wide = answers.astype(np.float64)
        return expit(wide) if answers.shape[1] == 1 else softmax(wide, axis=1), True
    scores = answers.clip(0, 1) if is_float(answers) else answers.astype(np.float64)
    sums = scores.sum(1, keepdims=True)
    if scores.shape[1] > 1 and np.abs(sums - 1).max() > _ROUNDING:
        scores = np.divide(scores, sums, out=np.full_like(scores, 1 / scores.shape[1]), where=sums > 0)
    return scores, False


def _named_classes(answers: Array, truth: Truth, options: EvaluationOptions, what: str) -> Array:
    """Each answer's class. One that no label has is numbered after the last, and so is always wrong."""
    values, codes = np.unique(answers, return_inverse=True)
    names = [as_text(value) for value in values.tolist()]
    numbered = options.classes and answers.dtype != object
    places = class_places(names, [str(number) for number in range(len(truth.classes))] if numbered else truth.classes)
    if max(places) < 0 or (min(places) < 0 and (options.classes or truth.task == "binary")):
        raise UsageError(
            f"{what} gives the class {names[places.index(-1)][:40]!r}, which is unknown to the labels. "
            "Give classes, in the order of the model's numbers."
        )
    return np.array([len(truth.classes) if place < 0 else place for place in places], np.int32)[codes]
