"""The gate `evaluation`: a candidate's figures on labelled data, held to the policy's bounds."""

from collections.abc import Callable, Sequence

from coldchain_registry.promotion.bounds import judge_metric
from coldchain_registry.promotion.evaluation.figures import Evaluation, Slice
from coldchain_registry.promotion.evaluation.options import EvaluationPolicy
from coldchain_registry.publish.stored_bundle import StoredBundle

Evaluator = Callable[[EvaluationPolicy, StoredBundle, StoredBundle | None, str], Evaluation]
"""Runs a variant of a candidate, and of the holder if there is one. Raises `CheckFailed` if the candidate fails."""

_LISTED = 10


def judge_evaluation(policy: EvaluationPolicy, found: Evaluation, holder: str | None) -> tuple[bool, str]:
    """Whether every bound holds, and a summary. `holder` names the holder, if the alias has one."""
    overall = _verdicts(policy, found.overall, holder)
    on_slices = [
        (passed, f"on {item.name} ({item.rows:,} rows) {text}")
        for item in found.judged[1:]
        for passed, text in _verdicts(policy, item, holder if found.baseline else None)
    ]
    failed = [text for passed, text in on_slices if passed is False]
    parts = [*(text for _, text in overall), *_some(failed)]
    if found.judged[1:] and not failed:
        parts.append("no slice is out of bounds")
    parts += _some([text for passed, text in on_slices if passed is None])
    if small := [f"{item.name} ({item.rows:,})" for item in found.too_small]:
        parts.append(f"too few rows to judge: {', '.join(_some(small))}")
    if found.overall.changed is not None:
        parts.append(f"{found.overall.changed:,} of {found.overall.rows:,} predictions changed")
    if found.baseline_problem:
        parts.append(f"the holder could not be run: {found.baseline_problem}")
    parts.append(f"{found.candidate.variant} on {found.overall.rows:,} rows of {found.data} ({found.data_digest[:16]})")
    return all(passed for passed, _ in overall) and not failed, "; ".join(parts)


def _verdicts(policy: EvaluationPolicy, rows: Slice, holder: str | None) -> list[tuple[bool | None, str]]:
    """A verdict is None if the metric is not defined on these rows, for the holder either."""
    verdicts: list[tuple[bool | None, str]] = []
    for name, bounds in policy.metrics.items():
        figure = rows.metrics[name]
        if figure.value is None:
            verdicts.append((None if figure.baseline is None else False, f"{name} is not defined"))
            continue
        held_to = bounds if rows.column is None else bounds.on_slices()
        passed, text = judge_metric(name, held_to, figure.value, holder, figure.baseline, digits=6)
        difference = figure.describe_difference()
        verdicts.append((passed, f"{text}, a difference of {difference}" if difference else text))
    return verdicts


def _some(texts: Sequence[str]) -> list[str]:
    return [*texts[:_LISTED], *([f"and {len(texts) - _LISTED:,} more"] if texts[_LISTED:] else [])]
