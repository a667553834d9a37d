"""The accuracy budget: what it limits for each output, and how sure a figure from some samples is."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from coldchain.compiler.precision.samples import BySample
from coldchain.config.recipe import Recipe
from coldchain.runtimes.arrays import Array, is_float
from coldchain.runtimes.reproducing import relative_error
from coldchain_registry.bundle import Contract, OutputCheck

if TYPE_CHECKING:
    from coldchain.compiler.precision.labels import Labels

Pairs = Sequence[tuple[Array, Array]]
"""For each sample, the expected value of one output and the one that was found."""

LARGEST_LABELLED_ERROR = 0.5
"""Even with labels. A source that guesses would otherwise lose nothing by being replaced with noise."""
_GROUPS = 10
_STANDARD_ERRORS = 2
_TIE_ERRORS = 3
_EMBEDDING = re.compile("embed|encod|feature|hidden|pool|vector", re.IGNORECASE)


@dataclass(frozen=True)
class Judged:
    check: OutputCheck
    figure: float
    """What the budget limits."""
    bound: float
    """The figure plus two standard errors."""


@dataclass(frozen=True)
class Budget:
    share: float
    labels: "Labels | None" = None

    @property
    def measure(self) -> str:
        if self.labels is None:
            return "error"
        return "relative rise in mae" if self.labels.metric == "mae" else f"drop in {self.labels.metric}"

    def judge(self, expected: BySample, found: BySample, outputs: Sequence[str]) -> dict[str, Judged]:
        return {name: self._judge_output(expected, found, name) for name in outputs}

    def _judge_output(self, expected: BySample, found: BySample, name: str) -> Judged:
        def pairs(keys: Sequence[str]) -> Pairs:
            return [(expected[key][name], found[key][name]) for key in keys]

        keys = list(expected)
        labels = self.labels if self.labels and self.labels.run.output == name else None
        check = judge_accuracy(
            pairs(keys), LARGEST_LABELLED_ERROR if labels else self.share, name, count_tops=not labels
        )
        if check.scaled_error is None:
            return Judged(check, math.inf, math.inf)
        if labels is None:
            figure, bound = _with_bound(lambda some: max(relative_error(pairs(some)), _moved(pairs(some), name)), keys)
        else:
            values = partial(_metric_values, labels, expected, found)
            figure, bound = _with_bound(lambda some: _loss(labels.metric, *values(some)), keys)
            check = self._in_metric(check, figure, values(keys), len(keys))
            if check.verdict == "fail":
                figure = max(figure, self.share * (1 + relative_error(pairs(keys))))
        # With no miss among n samples, a share of 3 in n may still be missed.
        counts = labels.metric != "mae" if labels else not is_float(expected[keys[0]][name])
        values_seen = len(keys) if labels else sum(pair[0].size for pair in pairs(keys))
        if check.verdict != "fail" and (unsure := max(bound, counts * 3 / max(values_seen, 1))) > self.share:
            doubt = f"; they are too few to support that, and on other inputs it may be {min(unsure, 1):.2g}"
            check = check.model_copy(update={"reason": check.reason + doubt, "supported": False})
        return Judged(check, figure, max(bound, figure))

    def _in_metric(self, check: OutputCheck, loss: float, values: list[float | None], count: int) -> OutputCheck:
        assert self.labels
        was, now = values
        if was is None or now is None:
            reason = f"{self.labels.metric} is not defined on {count} samples whose labels are all alike"
            return check.model_copy(update={"verdict": "fail", "reason": reason})
        change = f"its {self.labels.metric} is {now:.4g} and the source's {was:.4g}"
        if loss > self.share:
            reason = f"{change}: a {self.measure} of {loss:.3g}, and the accuracy budget is {self.share:g}"
            check = check.model_copy(update={"verdict": "fail", "reason": reason})
        elif check.verdict != "fail":
            check = check.model_copy(update={"reason": f"{change}, {check.reason}"})
        return check.model_copy(update={"metric": self.labels.metric, "metric_values": (was, now)})


def read_budget(recipe: Recipe, reference: Path, contract: Contract) -> Budget:
    if not recipe.label:
        return Budget(recipe.accuracy_budget)
    from coldchain.compiler.precision.labels import read_labels  # scikit-learn is slow to load, and the worker has none

    return Budget(recipe.accuracy_budget, read_labels(recipe, reference, contract))


def judge_accuracy(pairs: Pairs, budget: float, name: str = "", *, count_tops: bool = True) -> OutputCheck:
    """Two shares must be within the budget: the error, and for rows of scores, how often the top one moves."""
    if not pairs:
        return OutputCheck(verdict="fail", reason="no held-out sample has a shape that it takes")
    if any(expected.shape != found.shape for expected, found in pairs):
        return OutputCheck(verdict="fail", reason="its shape is not the source's")
    if math.isinf(error := relative_error(pairs)):
        return OutputCheck(verdict="fail", reason="it has infinities or NaN where the source has not")
    largest = agreement = None
    if is_float(pairs[0][0]):
        with np.errstate(invalid="ignore"):
            gaps = (np.abs(np.subtract(*pair, dtype=np.result_type(pair[0], float))) for pair in pairs)
            largest = max(float(np.nan_to_num(gap, posinf=0).max(initial=0)) for gap in gaps)
    if scores := _rows_of_scores(pairs, name):
        agreement = float(np.mean(scores[0].argmax(1) == scores[1].argmax(1)))
    reason = ""
    if error > budget:
        reason = f"its error is {error:.3g}, and the {'accuracy budget' if count_tops else 'limit'} is {budget:g}"
    elif count_tops and round(moved := _moved(pairs, name), 9) > budget:
        reason = f"its top score moves in {moved:.3g} of the samples, and the accuracy budget is {budget:g}"
    return OutputCheck(
        verdict="fail" if reason else "approximate",
        reason=reason or f"within the accuracy budget on {len(pairs)} held-out samples",
        max_abs_error=largest,
        scaled_error=error,
        tolerance=budget,
        top1_agreement=agreement,
    )


def _rows_of_scores(pairs: Pairs, name: str) -> tuple[Array, Array] | None:
    """The expected and found rows, unless they are no scores. An embedding is told by its name or its length of 1."""
    forms = {expected.shape[1:] for expected, _ in pairs}
    if len(forms) > 1 or len(form := forms.pop()) != 1 or form[0] < 2 or not is_float(pairs[0][0]):
        return None
    expected, found = (np.concatenate([pair[side].real for pair in pairs]).astype(float) for side in (0, 1))
    with np.errstate(all="ignore"):
        probabilities = np.allclose(expected.sum(1), 1, atol=1e-3) and expected.min(initial=0) >= 0
        embedding = _EMBEDDING.search(name) or np.allclose(np.linalg.norm(expected, axis=1), 1, atol=1e-3)
    return (expected, found) if len(expected) and (probabilities or not embedding) else None


def _moved(pairs: Pairs, name: str) -> float:
    """The share of rows whose top score moves, to one that did not tie with it within the error of the other rows."""
    if not (scores := _rows_of_scores(pairs, name)):
        return 0
    expected, found = scores
    rows, was, now = np.arange(len(expected)), expected.argmax(1), found.argmax(1)
    with np.errstate(invalid="ignore"):
        errors = np.nan_to_num(expected[rows, was] - found[rows, was])[was == now]
        tie = _TIE_ERRORS * np.sqrt(np.mean(errors**2)) if errors.size else 0
        return float(np.mean(expected[rows, was] - expected[rows, now] > tie))


def _metric_values(labels: "Labels", expected: BySample, found: BySample, keys: Sequence[str]) -> list[float | None]:
    return [labels.value({key: side[key] for key in keys}) for side in (expected, found)]


def _loss(metric: str, was: float | None, now: float | None) -> float:
    if was is None or now is None:
        return 0
    return max(0, round((now - was) / (was or 1) if metric == "mae" else was - now, 9))


def _with_bound(figure_of: Callable[[Sequence[str]], float], keys: Sequence[str]) -> tuple[float, float]:
    """The figure, and that plus its uncertainty by the jackknife: from how it moves as each group is left out."""
    figure, groups = figure_of(keys), min(_GROUPS, len(keys))
    if groups < 2:
        return figure, figure
    others = [figure_of([key for at, key in enumerate(keys) if at % groups != group]) for group in range(groups)]
    return figure, figure + _STANDARD_ERRORS * float(np.std(others)) * math.sqrt(groups - 1)
