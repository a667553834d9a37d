"""Running the source on every probe, to have the outputs that each variant must match."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from coldchain.checks.probes import Probe, write_probes
from coldchain.checks.samples import conform, read_samples
from coldchain.checks.synthetic import synthetic_feeds
from coldchain.freezing.freeze import Frozen
from coldchain.graph.errors import brief
from coldchain.recipe import Recipe
from coldchain_registry.errors import Refused, UsageError

STEPS = 4


def record_reference(frozen: Frozen, recipe: Recipe, example: Any, path: Path) -> Counter[str]:
    """Write the probes that the source accepts to `path`, and count them by origin."""
    rejections: list[str] = []
    counts = write_probes(path, _answered(frozen, recipe, example, rejections))
    if not counts:
        raise Refused(f"it rejects every made-up input: {rejections[0]}\n  Pass real ones with --samples.")
    return counts


def _answered(frozen: Frozen, recipe: Recipe, example: Any, rejections: list[str]) -> Iterator[Probe]:
    last = None
    for probe in _questions(frozen, recipe, example):
        inputs = probe.inputs | frozen.initial_state
        try:
            last = Probe(probe.origin, inputs, frozen.reference(inputs))
        except Exception as error:  # the source's own code runs here, and may raise anything
            if probe.origin == "sample":
                raise Refused(f"it fails on the samples: {brief(error)}") from error
            rejections.append(brief(error, 200))
            continue
        yield last
    if last and frozen.initial_state:
        inputs = last.inputs
        for _ in range(STEPS):
            outputs = frozen.reference(inputs)
            yield Probe("step", inputs, outputs)
            inputs = inputs | {name: outputs[output] for name, output in frozen.graph.contract.state.items()}


def _questions(frozen: Frozen, recipe: Recipe, example: Any) -> Iterator[Probe]:
    inputs = {name: spec for name, spec in frozen.graph.contract.inputs.items() if name not in frozen.initial_state}
    if recipe.samples:
        yield from (Probe("sample", feed) for feed in read_samples(recipe.samples, inputs))
    if example is not None:
        with suppress(UsageError):  # an example for the whole model does not fit one that was cut
            yield Probe("example", conform(example, inputs, "the input example"))
    yield from (Probe("synthetic", feed) for feed in synthetic_feeds(inputs))
