"""Writing a bundle's lower-precision variants: the best that the search found of each that is worth judging."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from coldchain.compiler.precision.budget import Budget
from coldchain.compiler.precision.keeping import Entrant, best_at
from coldchain.compiler.precision.samples import Split
from coldchain.compiler.precision.search import Candidate, Searcher
from coldchain.compiler.precision.trials import Result, Subject, Trials
from coldchain.config.job import Machine, Work
from coldchain_registry.bundle import Search, Trial, Variant


@dataclass(frozen=True)
class Lowered:
    variants: dict[str, Variant]
    skipped: dict[str, str]
    search: Search


def lower_precisions(
    subjects: Sequence[Subject], split: Split, budget: Budget, work: Work, scratch: Path, machine: Machine
) -> Lowered:
    recipe = work.job().recipe
    targets = [Trials(subject, split, budget, work, scratch / subject.full.target, machine) for subject in subjects]
    (searcher := Searcher(targets, recipe)).run()
    finalists, variants = _finalists(searcher.candidates), {}
    for candidate, result in finalists.items():
        variant = candidate.trials.write(result.plan, work.bundle)
        notes = [f"It was made with {how}."] if (how := candidate.trials.describe(result.plan)) else []
        variants[candidate.name] = variant.model_copy(update={"notes": variant.notes + notes})
    trials = [
        _recorded(candidate, result, chosen=finalists.get(candidate) is result)
        for candidate in searcher.candidates
        for result in candidate.results
    ]
    search = Search(
        seed=recipe.seed,
        seconds=round(time.monotonic() - searcher.started, 1),
        finished=searcher.finished,
        budget=budget.share,
        measure=budget.measure,
        samples={part: len(keys) for part, keys in vars(split).items()},
        trials=trials,
        not_tried=searcher.failures,
    )
    named = {item.name for item in searcher.candidates if item.named}
    return Lowered(variants, {name: why for name, why in searcher.failures.items() if name in named}, search)


def _finalists(candidates: Sequence[Candidate]) -> dict[Candidate, Result]:
    """Each that is named, and those that are the best or the second best at something, in case the best fails."""
    found = {item: best for item in candidates if (best := item.best())}
    exact = [
        Entrant(item.trials.baseline.milliseconds, item.trials.subject.full.size_bytes)
        for item in candidates
        if item.results
    ]
    rest = {item.name: Entrant(x.milliseconds, x.size_bytes, x.plan.instructions) for item, x in found.items()}
    for _ in range(2 if rest else 0):
        winners = best_at(rest, exact)
        rest = {name: entrant for name, entrant in rest.items() if name not in winners}
    finalists = {}
    for item in candidates:
        if item in found and (item.named or item.name not in rest):
            finalists[item] = found[item]
        elif item.named and item.results:  # too few samples may have left it in doubt, so the judge decides
            finalists[item] = min(item.results, key=lambda result: result.figure)
    return finalists


def _recorded(candidate: Candidate, result: Result, *, chosen: bool) -> Trial:
    error, bound = (float(f"{x:.4g}") if math.isfinite(x) else None for x in (result.figure, result.bound))
    return Trial(
        variant=candidate.name,
        method=candidate.trials.describe(result.plan),
        milliseconds=float(f"{result.milliseconds:.4g}"),
        size_bytes=result.size_bytes,
        error=error,
        bound=bound,
        chosen=chosen,
    )
