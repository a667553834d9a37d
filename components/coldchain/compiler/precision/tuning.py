"""Finding how a variant runs fastest: compiled for the shapes that callers use, and on how many threads."""

from collections.abc import Iterator
from contextlib import ExitStack, suppress
from itertools import islice
from pathlib import Path

import numpy as np

from coldchain.compiler.checks.differences import FLOAT32_TOLERANCE, agree
from coldchain.compiler.checks.timing import in_batch, interleaved
from coldchain.compiler.graph.errors import raise_if_out_of_resources
from coldchain.compiler.probe_file import REAL, read_inputs
from coldchain.compiler.targets.fixed_shapes import fits
from coldchain.compiler.targets.worker import in_worker
from coldchain.config.job import Machine
from coldchain.config.recipe import Recipe
from coldchain.config.targets import TARGETS
from coldchain.runtimes.arrays import Arrays, Runner
from coldchain.runtimes.variants import load_variant
from coldchain_registry.bundle import Contract, RunSettings, Variant
from coldchain_registry.errors import Refused

_WORTH_IT, _RACE_SECONDS = 0.97, 2
_CALLS_OF_A_PROBE = 3


def tuned(
    bundle: Path, variant: Variant, contract: Contract, probes: Path, recipe: Recipe, machine: Machine
) -> Variant:
    """The variant with the settings that proved faster. `contract` and `probes` are those of its file."""
    target = TARGETS[variant.target]
    if not target.runs_in_python or not (target.compiles_for_shapes or recipe.threads > 1):
        return variant
    tolerance = min([FLOAT32_TOLERANCE, *recipe.tolerances.values()]) / 4
    arguments = (bundle, variant, contract, probes, recipe.batch_size, recipe.threads, tolerance, machine)
    with suppress(Refused):  # a crash, which the check will meet too if the settings were not its cause
        settings = in_worker(_fastest_settings, *arguments, what=f"Tuning {variant.target}", machine=machine)
        return variant.model_copy(update={"settings": settings})
    return variant


def _fastest_settings(
    bundle: Path,
    variant: Variant,
    contract: Contract,
    probes: Path,
    batch_size: int,
    threads: int,
    tolerance: float,
    machine: Machine,
) -> RunSettings:
    first = next((probe for probe in read_inputs(probes, contract) if fits(probe, variant.input_shapes)), None)
    if first is None:
        return variant.settings
    feed, settings = in_batch(first.inputs, contract, batch_size), variant.settings
    shapes = {name: value.shape for name, value in feed.items()}
    known = first.origin in REAL or all(spec.shape and None not in spec.shape[1:] for spec in contract.inputs.values())
    free = any(spec.shape != shapes[name] for name, spec in contract.inputs.items())
    has_text = any(spec.dtype == "string" for spec in contract.inputs.values())
    changes: list[dict[str, object]] = [{"most_threads": 1}] * (threads > 1)
    changes += [{"shapes": shapes}] * (TARGETS[variant.target].compiles_for_shapes and known and free and not has_text)
    for change in changes:
        proposed = settings.model_copy(update=change)
        try:
            with ExitStack() as stack:
                versions = (variant.model_copy(update={"settings": item}) for item in (settings, proposed))
                old, new = (stack.enter_context(load_variant(bundle, x, contract, machine, threads)) for x in versions)
                # A lower precision is judged with its settings, on the samples.
                exact = "shapes" in change and variant.precision == "float32"
                feeds = _feeds_like(feed, probes, contract, batch_size) if exact else ()
                if _is_faster(new, old, feed) and all(_same_answer(old, new, item, tolerance) for item in feeds):
                    settings = proposed
        except Exception as error:  # each runtime has exceptions of its own
            raise_if_out_of_resources(error)
    return settings


def _is_faster(new: Runner, old: Runner, feed: Arrays) -> bool:
    new(feed), old(feed)
    seconds = interleaved({"old": old, "new": new}, feed, _RACE_SECONDS)
    return bool(np.percentile(seconds["new"], 25) < _WORTH_IT * np.percentile(seconds["old"], 25))


def _feeds_like(feed: Arrays, probes: Path, contract: Contract, batch_size: int) -> Iterator[Arrays]:
    """Calls of the same shapes as `feed`, from the rows of the first sample probe and of every other probe."""
    for number, probe in enumerate(read_inputs(probes, contract)):
        rows = max((len(value) for value in probe.inputs.values() if value.ndim), default=1)
        starts = islice(range(0, rows, batch_size), _CALLS_OF_A_PROBE if probe.origin != "sample" or not number else 0)
        for other in (in_batch(probe.inputs, contract, batch_size, start) for start in starts):
            if all(other[name].shape == value.shape for name, value in feed.items()):
                yield other


def _same_answer(old: Runner, new: Runner, feed: Arrays, tolerance: float) -> bool:
    """Whether both give the same outputs, or neither gives any."""
    answers: list[Arrays] = [{}, {}]
    for number, run in enumerate((old, new)):
        with suppress(Exception):  # each runtime has exceptions of its own
            answers[number] = run(feed)
    return answers[0].keys() == answers[1].keys() and all(
        agree(value, answers[1][name], tolerance) for name, value in answers[0].items()
    )
