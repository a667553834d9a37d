"""Running the source on every probe, to have the outputs that each variant must match."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from coldchain.compiler.checks.diagnose.branches import untaken_branches
from coldchain.compiler.checks.differences import widened
from coldchain.compiler.checks.probes.edges import Edges
from coldchain.compiler.checks.probes.samples.fitting import Inputs, conform
from coldchain.compiler.checks.probes.synthetic import InputGenerator
from coldchain.compiler.checks.reference.recording import record
from coldchain.compiler.checks.sessions import loop_guard
from coldchain.compiler.freezing.freeze import Frozen
from coldchain.compiler.graph.errors import brief, needs_onednn, raise_if_out_of_resources
from coldchain.compiler.probe_file import Origin, Probe, feed_digest, read_probes
from coldchain.config.recipe import Recipe
from coldchain.runtimes.arrays import Arrays, is_float
from coldchain_registry.bundle import Contract
from coldchain_registry.errors import ColdchainError, Refused, UsageError

log = logging.getLogger(__name__)

Samples = Callable[[Inputs], Iterator[Arrays]]
"""Gives the user's samples as feeds for these inputs."""

STEPS = 4
_MOST_ENDLESS = 3
_BASE_OF_EDGES = 3  # edges vary the third synthetic probe, which has a few rows of modest values


@dataclass(frozen=True)
class Example:
    """MLflow's input example, if there is one. It was logged for the model without its grafts."""

    value: Any
    ungrafted: Contract


@dataclass(frozen=True)
class Recorded:
    """The fields of `Checks` that describe the probes."""

    probes: Counter[str]
    dropped_probes: int
    untaken_branches: list[str]


def record_reference(frozen: Frozen, recipe: Recipe, samples: Samples, example: Example, path: Path) -> Recorded:
    """Write to `path` the probes that the source accepts: the samples, then the example, then made-up ones."""
    with loop_guard(frozen.graph) as guard:
        runner = _ProbeRunner(frozen, guard)
        counts = record(frozen, runner.probes(recipe, samples, example), recipe.tolerances, path, runner.edges)
    feeds = (probe.inputs for probe in read_probes(path, frozen.graph.contract))
    return Recorded(counts, runner.dropped, untaken_branches(frozen.graph, feeds))


class _ProbeRunner:
    def __init__(self, frozen: Frozen, guard: Callable[[Arrays], None]) -> None:
        self.frozen, self.guard = frozen, guard
        contract = frozen.graph.contract
        self.inputs = {name: spec for name, spec in contract.inputs.items() if name not in frozen.initial_state}
        self.generator = InputGenerator(frozen.graph, self.inputs)
        self.edges = Edges(frozen.graph, self.inputs)
        self.made_up: list[Arrays] = []
        self.dropped = 0
        self.rejections: list[Exception] = []
        self.undefined: Probe | None = None

    def probes(self, recipe: Recipe, samples: Samples, example: Example) -> Iterator[Probe]:
        first: dict[bool, Probe] = {}
        for part in (self._samples(samples), self._example(example, recipe), self._made_up()):
            for probe in part:
                if not first:
                    self.generator.seen = {name: value.shape for name, value in probe.inputs.items()}
                first.setdefault(probe.origin == "synthetic", probe)
                yield probe
        if first and self.frozen.initial_state:
            yield from self._steps(first[max(first)].inputs)
        elif not first and self.undefined:
            yield self.undefined
        elif not first and (ours := [error for error in self.rejections if isinstance(error, ColdchainError)]):
            raise ours[0]  # a graft's own error
        elif not first:
            way_out = "" if needs_onednn(self.rejections[0]) else "\n  Pass real ones with --samples."
            raise Refused(f"it rejects every made-up input: {brief(self.rejections[0], 200)}{way_out}")
        yield from self._at_edges()

    def _ask(self, origin: Origin, feed: Arrays) -> Probe:
        inputs = self.frozen.initial_state | feed
        return Probe(origin, inputs, self.frozen.reference(inputs))

    def _completed(self, feed: Arrays) -> Arrays:
        """`feed` with made-up values for the inputs that images or the example leave open."""
        return feed if feed.keys() == self.inputs.keys() else next(self.generator.forms(0)) | feed

    def _samples(self, samples: Samples) -> Iterator[Probe]:
        for feed in samples(self.inputs):
            try:
                probe = self._ask("sample", self._completed(feed))
            except (ColdchainError, MemoryError):
                raise
            except Exception as error:  # the source's own code runs here, and may raise anything
                raise Refused(f"it fails on the samples: {brief(error)}") from error
            yield probe

    def _example(self, example: Example, recipe: Recipe) -> Iterator[Probe]:
        if example.value is None or recipe.pre_graft:
            return
        known = {name: spec for name, spec in self.inputs.items() if name in example.ungrafted.inputs}
        try:
            probe = self._ask("example", self._completed(conform(example.value, known, "it")))
        except Exception as error:  # likewise
            if not ((recipe.inputs or recipe.pins) and isinstance(error, UsageError)):
                log.warning("The MLflow input example is not among the probes: %s", brief(error))
        else:
            yield probe

    def _made_up(self) -> Iterator[Probe]:
        asked: set[str] = set()
        for number in range(len(self.generator.batches)):
            hopeless = self.dropped == number == 2
            probe = None if hopeless else self._first_accepted(self.generator.forms(number))
            if probe is None:
                self.dropped = len(self.generator.batches) if hopeless else self.dropped + 1
                if hopeless:
                    return
            elif (key := feed_digest(probe.inputs)) not in asked:
                asked.add(key)
                self.generator.accepted()
                self.made_up += [probe.inputs] if len(self.made_up) < _BASE_OF_EDGES else []
                yield probe

    def _first_accepted(self, forms: Iterable[Arrays]) -> Probe | None:
        for feed in forms:
            if sum(isinstance(error, TimeoutError) for error in self.rejections) >= _MOST_ENDLESS:
                break
            try:
                self.guard(self.frozen.initial_state | feed)
                probe = self._ask("synthetic", feed)
            except Exception as error:  # likewise
                raise_if_out_of_resources(error)
                self.rejections.append(error.with_traceback(None))
                continue
            if not _undefined(probe.outputs):
                return probe
            self.undefined = self.undefined or probe
        return None

    def _at_edges(self) -> Iterator[Probe]:
        """The edge probes that the source answers with finite numbers. It may reject them all."""
        asked = set(map(feed_digest, self.made_up))
        for feed in self.edges.feeds(self.made_up[-1]) if self.made_up else ():
            if (key := feed_digest(feed)) in asked:
                continue
            asked.add(key)
            try:
                self.guard(feed)
                probe = self._ask("edge", feed)
            except TimeoutError:
                return
            except Exception:  # likewise
                continue
            if all(np.isfinite(widened(value)).all() for value in probe.outputs.values() if is_float(value)):
                yield probe

    def _steps(self, inputs: Arrays) -> Iterator[Probe]:
        for _ in range(STEPS):
            yield (probe := self._ask("step", inputs))
            inputs = inputs | {name: probe.outputs[output] for name, output in self.frozen.graph.contract.state.items()}


def _undefined(outputs: Arrays) -> bool:
    """Whether an example's result is all NaN, which is how a model rejects it. Runtimes differ on such an input."""
    spread = (np.isnan(widened(value)) for value in outputs.values() if is_float(value) and value.size)
    return any((nan.reshape(len(nan), -1).all(1).any() if nan.ndim > 1 else nan.all()) for nan in spread)
