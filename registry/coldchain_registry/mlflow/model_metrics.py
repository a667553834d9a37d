"""Which of a run's metrics describe one model, when the run may have logged or evaluated others too.

MLflow shows on a run the last value of each name, whichever model it was logged for. It also gives a model values that
were not logged for it: `log_model` copies all that the run has at the model's step, and `log_metric` with no model
gives its value to the first model of that step.
"""

import math
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from coldchain_registry.mlflow.logged_models import LoggedModel, Metric


@dataclass(frozen=True)
class RunModels:
    """One model, and the others that its run logged or evaluated."""

    own: LoggedModel | None
    """None for a model that is a folder of the run, as all were before MLflow 3."""
    step: int | None
    """The step at which `own` was logged."""
    logged: Sequence[LoggedModel]
    evaluated: Sequence[LoggedModel]
    unknown: int
    """How many others were deleted, or are folders of the run."""

    @property
    def others(self) -> int:
        return len(self.logged) + len(self.evaluated) + self.unknown


def own_metrics(run_id: str, latest: Iterable[Metric], models: RunModels) -> dict[str, Metric]:
    """The model's last value of each name, leaving out any that may be another's. `latest` is what the run shows."""
    own, found = models.own, dict[str, Metric]()
    values = own.metrics if own else []
    for name in {value.key for value in values}:
        named = [value for value in values if value.key == name]
        last = _last([value for value in named if not _copied(value, models)])
        if last and not _is_ambiguous(last, named, models):
            found[name] = last
    if models.logged or models.unknown:
        return found
    theirs = {value.key for model in models.evaluated for value in model.metrics if value.run_id == run_id}
    for value in latest:
        if value.key not in theirs and (value.key not in found or _outdated(found[value.key], value, run_id, models)):
            found[value.key] = value
    return found


def is_finite(value: float) -> bool:
    """Whether a stored value is finite. MLflow's databases keep an infinity as the largest float."""
    return math.isfinite(value) and abs(value) < sys.float_info.max


def _last(values: Sequence[Metric]) -> Metric | None:
    """The highest step of the run that logged last. Steps of different runs cannot be compared."""
    if not values:
        return None
    run_id = max(values, key=lambda value: value.timestamp).run_id
    return max((value for value in values if value.run_id == run_id), key=lambda value: (value.step, value.timestamp))


def _copied(value: Metric, models: RunModels) -> bool:
    """Whether `log_model` copied a value that belongs, or may belong, to another model."""
    assert models.own
    created = models.own.creation_timestamp_ms
    older = value.timestamp < created
    return (older and models.unknown > 0) or any(
        older or other.creation_timestamp_ms <= created
        for other in (*models.logged, *models.evaluated)
        if any(_identity(item) == _identity(value) for item in other.metrics)
    )


def _is_ambiguous(last: Metric, named: Sequence[Metric], models: RunModels) -> bool:
    """Whether the model's step has values that disagree, logged in turn with other models: one may be for those."""
    assert models.own
    first = models.own.creation_timestamp_ms
    until = max((other.creation_timestamp_ms for other in models.logged), default=0)
    rivals = [
        value
        for value in named
        if (value.run_id, value.step, value.dataset_name) == (last.run_id, models.step, last.dataset_name)
    ]
    in_turn = any(first <= value.timestamp <= until for value in rivals)
    is_first = all(first < other.creation_timestamp_ms for other in models.logged)
    return last in rivals and is_first and in_turn and len({value.value for value in rivals}) > 1


def _outdated(own: Metric, latest: Metric, run_id: str, models: RunModels) -> bool:
    """Whether MLflow gave the model an early value, such as the first epoch's, of a series that went on."""
    assert models.own
    went_on = own.step == models.step and latest.step > own.step and latest.timestamp >= own.timestamp
    return own.run_id == run_id and (went_on or own.timestamp < models.own.creation_timestamp_ms)


def _identity(value: Metric) -> tuple[object, ...]:
    return value.run_id, value.key, value.step, value.timestamp, value.value
