"""Bounds on a metric, whether it was logged in training or measured on labelled data."""

from typing import Self

from pydantic import FiniteFloat, model_validator

from coldchain_registry.options import Options


class MetricBounds(Options):
    min: FiniteFloat | None = None
    max: FiniteFloat | None = None
    max_drop: FiniteFloat | None = None
    """How far below the holder's value it may be, in the metric's own unit. Below zero, it must improve."""
    max_rise: FiniteFloat | None = None

    @model_validator(mode="after")
    def _can_fail_and_pass(self) -> Self:
        if (self.min, self.max) == (None, None) and not self.compares:
            raise ValueError("give at least one of min, max, max_drop and max_rise")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("min is above max")
        return self

    @property
    def compares(self) -> bool:
        return (self.max_drop, self.max_rise) != (None, None)


def judge_metric(
    name: str, bounds: MetricBounds, value: float, holder: str | None, theirs: float | None, digits: int = 10
) -> tuple[bool, str]:
    """Whether `value` is within the bounds, and why. `holder` names the holder, if any, whose value is `theirs`."""
    limits = [(bounds.min, True, ""), (bounds.max, False, "")]
    missing = []
    if holder and bounds.compares:
        if theirs is None:
            missing = [f"there is no {name} to compare with for {holder}"]
        else:
            since = f" ({holder} has {theirs:.{digits}g})"
            limits += [] if bounds.max_drop is None else [(theirs - bounds.max_drop, True, since)]
            limits += [] if bounds.max_rise is None else [(theirs + bounds.max_rise, False, since)]
    passed, parts = not missing, []
    for limit, is_floor, why in limits:
        if limit is not None:
            slack = abs(limit) * 1e-12  # 0.95 - 0.01 is not exactly 0.94
            met = value >= limit - slack if is_floor else value <= limit + slack
            passed &= met
            parts.append(f"{'' if met else 'must be '}{'at least' if is_floor else 'at most'} {limit:.{digits}g}{why}")
    return passed, ", ".join([f"{name} is {value:.{digits}g}", *parts, *missing])
