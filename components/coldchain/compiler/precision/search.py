"""The search: try each precision as a whole, then bring the promising ones within the budget.

A precision that misses the budget is tried by its other methods. If none is enough, the error of each layer is measured
alone, and the fewest layers that will do keep their precision: those with the most error for their share of the work.
"""

import logging
import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import accumulate, chain

import numpy as np

from coldchain.compiler.precision.keeping import FASTER
from coldchain.compiler.precision.trials import Plan, Result, Trials
from coldchain.config.recipe import Recipe
from coldchain.config.requirements import missing_quantizer
from coldchain.runtimes.processor import instructions_here, lacking_instructions
from coldchain_registry.errors import CheckFailed, Refused

log = logging.getLogger(__name__)

_MOST_WORK_KEPT = 0.75
_SHARE_FOR_BFLOAT16 = 0.7
"""Of the budget, where 8 bits are mixed with bfloat16. Errors add as squares, so this leaves as much for those."""
_LAST = "litert-int8"
"""It takes the longest to make and cannot mix precisions, so it gets the time that the others leave."""


class _OutOfTime(Exception):
    pass


@dataclass(frozen=True)
class Candidate:
    """A precision of a target."""

    trials: Trials
    precision: str
    named: bool
    """Whether the recipe asks for it by name. It then has to run on any processor that has its floats."""

    @property
    def name(self) -> str:
        return f"{self.trials.target}-{self.precision}"

    @property
    def results(self) -> list[Result]:
        return [item for item in self.trials.results.values() if item.plan.precision == self.precision]

    def plans(self) -> list[Plan]:
        vnni = not self.named and "vnni" in instructions_here()
        return [Plan(self.precision, method) for method in self.trials.methods(self.precision, vnni=vnni)]

    def best(self) -> Result | None:
        """Of the results within the budget, the one with the most layers lowered. No timing comes into this."""
        within = [item for item in self.results if item.bound <= self.trials.budget.share]
        return min(within, key=lambda item: (len(item.plan.kept) + len(item.plan.exact), item.figure), default=None)


class Searcher:
    def __init__(self, targets: Sequence[Trials], recipe: Recipe) -> None:
        self.candidates = [
            Candidate(trials, precision, precision in recipe.precisions)
            for trials in targets
            for precision in recipe.wanted_precisions(trials.target)
        ]
        self.failures: dict[str, str] = {}
        """Why a candidate could not be made."""
        self.finished = True
        self.started, self._seconds = time.monotonic(), recipe.search_seconds
        self._longest: dict[str, float] = {}
        self._rankings: dict[str, list[tuple[str, ...]]] = {}

    def run(self) -> None:
        """What is named is tried once whatever the time. No other step starts that is not expected to end within it."""
        early = [item for item in self.candidates if item.named or item.name != _LAST]
        for candidates in (early, [item for item in self.candidates if item not in early]):
            for candidate in sorted(candidates, key=lambda item: not item.named):
                with self._attempting(candidate):
                    self._try_first(candidate)
            tried = [item for item in candidates if item.results]
            for candidate in sorted(tried, key=lambda item: (not item.named, item.results[0].milliseconds)):
                with self._attempting(candidate):
                    if not candidate.best() and (candidate.named or self._is_promising(candidate)):
                        self._refine(candidate)

    @contextmanager
    def _attempting(self, candidate: Candidate) -> Iterator[None]:
        try:
            yield
        except _OutOfTime:
            self.finished = False
            if not candidate.results:
                self.failures[candidate.name] = "The time for the search ran out first."
        except (Refused, CheckFailed) as error:
            log.info("%s: %s", candidate.name, error)
            if not candidate.results:
                self.failures[candidate.name] = str(error)

    @contextmanager
    def _step(self, kind: str, *, always: bool = False) -> Iterator[None]:
        """A step is expected to take as long as the longest of its kind so far."""
        started = time.monotonic()
        if not always and started + self._longest.get(kind, 0) > self.started + self._seconds:
            raise _OutOfTime
        yield
        self._longest[kind] = max(self._longest.get(kind, 0), time.monotonic() - started)

    def _try_first(self, candidate: Candidate) -> None:
        plan = candidate.plans()[0]
        if reason := lacking_instructions(plan.instructions) or missing_quantizer(
            candidate.trials.target, plan.precision
        ):
            raise Refused(reason)
        self._measure(candidate.trials, plan, always=candidate.named)

    def _measure(self, trials: Trials, plan: Plan, *, always: bool = False) -> Result:
        if plan in trials.results:
            return trials.results[plan]
        with self._step("mix" if plan.kept or plan.exact else "quantize", always=always):
            result = trials.measure(plan)
        how, seconds = trials.describe(plan), time.monotonic() - self.started
        facts = (trials.target, plan.precision, how and f" ({how})", trials.budget.measure, result.figure)
        log.info("[%.0f of %.0f s] %s-%s%s: %s %.2g, %.3g ms", seconds, self._seconds, *facts, result.milliseconds)
        return result

    def _is_promising(self, candidate: Candidate) -> bool:
        """Whether, with every layer lowered, it clearly beats all that keeps the budget on the same processors."""
        first = candidate.results[0]
        rivals = [other.trials.baseline.milliseconds for other in self.candidates if other.results]
        for best in filter(None, (other.best() for other in self.candidates)):
            rivals += [best.milliseconds] * (set(best.plan.instructions) <= set(first.plan.instructions))
        return first.milliseconds < FASTER**2 * min(rivals)

    def _refine(self, candidate: Candidate) -> None:
        trials, budget, results = candidate.trials, candidate.trials.budget.share, []
        for plan in candidate.plans():
            with suppress(Refused, CheckFailed):  # the first method worked, and the others are a bonus
                results.append(self._measure(trials, plan))
            if candidate.best():
                return
        plan = min(results, key=lambda item: item.figure).plan
        if len(trials.layers) < 2 or plan.precision == "float16":
            return
        groups = self._ranking(trials, plan)
        if plan.precision == "bfloat16":
            self._fewest_kept(trials, groups, lambda layers: replace(plan, exact=layers), budget)
            return
        exact: tuple[str, ...] = ()
        if "bfloat16" in plan.instructions:
            share = _SHARE_FOR_BFLOAT16 * budget
            exact = self._fewest_kept(trials, groups, lambda layers: Plan("bfloat16", exact=layers), share)
        self._fewest_kept(trials, groups, lambda x: replace(plan, kept=max(x, exact, key=len), exact=exact), budget)

    def _fewest_kept(
        self, trials: Trials, groups: list[tuple[str, ...]], plan_with: Callable[[tuple[str, ...]], Plan], budget: float
    ) -> tuple[str, ...]:
        """Bisect for the fewest of the first `groups` that bring a plan within `budget`. Failing that, the most."""
        works = accumulate(sum(map(trials.layers.__getitem__, group)) for group in groups)
        most = sum(work <= _MOST_WORK_KEPT * sum(trials.layers.values()) for work in works)
        low, high = 0, most + 1
        while low < high:
            middle = (low + high) // 2
            if self._bound_of_mix(trials, plan_with(tuple(chain(*groups[:middle])))) <= budget:
                high = middle
            else:
                low = middle + 1
        return tuple(chain(*groups[: min(low, most)]))

    def _bound_of_mix(self, trials: Trials, plan: Plan) -> float:
        try:
            return self._measure(trials, plan).bound
        except CheckFailed:  # OpenVINO cannot run every mix with bfloat16
            return math.inf

    def _ranking(self, trials: Trials, plan: Plan) -> list[tuple[str, ...]]:
        """Groups of layers, by the square of the error that each makes alone over its work, from the largest down.

        Layers that suffer from one precision suffer from the others, so each target is measured once.
        """
        if trials.target not in self._rankings:
            names, costs = list(trials.layers), {}
            count = min(len(names), max(8, min(trials.effort, 64)))
            precision = plan.precision.removesuffix("-bfloat16")
            log.info(
                "Measuring the error of %d layers of %s-%s, in %d groups", len(names), trials.target, precision, count
            )
            for part in np.array_split(np.arange(len(names)), count):
                group = tuple(names[number] for number in part)
                others = {"exact" if precision == "bfloat16" else "kept": tuple(x for x in names if x not in group)}
                with self._step("scan"):
                    error = trials.quick_error(Plan(precision, plan.method, **others))
                costs[group] = error**2 / sum(map(trials.layers.__getitem__, group)) if error < math.inf else math.inf
            self._rankings[trials.target] = sorted(costs, key=costs.__getitem__, reverse=True)
        return self._rankings[trials.target]
