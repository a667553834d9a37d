"""Timing the variants of a bundle. They take turns, so that a busy moment slows them all alike."""

import os
import platform
import re
import time
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import Path

import numpy as np

from coldchain.compiler.checks.loading import load_to_check
from coldchain.compiler.probe_file import Probe, read_probes
from coldchain.compiler.targets.fixed_shapes import fits
from coldchain.config.job import Machine
from coldchain.config.recipe import Recipe
from coldchain.runtimes.arrays import Arrays, Runner
from coldchain_registry.bundle import Contract, Manifest, Timing

ROUNDS = 5
TURN_SECONDS = 0.04
_ENOUGH_CALLS = 150
_RACE_SECONDS = 3
"""For each variant, if the recipe asks for the fastest. A busy machine slows some runtimes more than others."""


def time_variants(
    bundle: Path, names: list[str], reference: Path, recipe: Recipe, machine: Machine
) -> dict[str, Timing]:
    """Time some variants of the manifest, on an input that all of its variants take."""
    contract, variants = Contract.read(bundle), Manifest.read(bundle).variants
    probes = read_probes(reference, contract)
    probe = next((item for item in probes if all(fits(item, one.input_shapes) for one in variants.values())), None)
    if probe is None:
        return {}
    runners, load_seconds = {}, {}
    with ExitStack() as stack:
        for name in names:
            started = time.perf_counter()
            runners[name] = stack.enter_context(
                load_to_check(bundle, variants[name], contract, machine, recipe.threads)
            )
            load_seconds[name] = time.perf_counter() - started
        feed = _warmed_up(runners.values(), probe, contract, recipe.batch_size)
        seconds = interleaved(runners, feed, _RACE_SECONDS * len(names) if recipe.tunes() and names[1:] else 0)
    rows = next((len(value) for value in feed.values() if value.ndim), 1)
    return {
        name: Timing(
            batch_size=rows,
            threads=recipe.threads,
            p50_ms=rounded(np.percentile(calls, 50) * 1000),
            p95_ms=rounded(np.percentile(calls, 95) * 1000),
            per_second=rounded(rows / np.mean(calls)),
            load_ms=rounded(load_seconds[name] * 1000),
        )
        for name, calls in seconds.items()
    }


def interleaved(runners: Mapping[str, Runner], feed: Arrays, race_seconds: float) -> dict[str, list[float]]:
    """The seconds that each call took. In each round a runner is called until its turn is up, and at least once.

    Slow runners get more rounds until `race_seconds` are up, since a few calls cannot tell close ones apart.
    """
    seconds: dict[str, list[float]] = {name: [] for name in runners}
    ends = time.perf_counter() + race_seconds
    for number in count():
        if number >= ROUNDS and (time.perf_counter() > ends or max(map(len, seconds.values())) >= _ENOUGH_CALLS):
            break
        for name, run in runners.items():
            turn_ends = (now := time.perf_counter()) + TURN_SECONDS
            while now < turn_ends:
                started = now
                run(feed)
                now = time.perf_counter()
                seconds[name].append(now - started)
    return seconds


def hardware() -> str:
    processor = platform.processor()
    with suppress(OSError):
        names = re.findall(r"(?m)^model name\s*: (.*)$", Path("/proc/cpuinfo").read_text(encoding="utf-8"))
        processor = names[0] if names else processor
    return (
        f"{processor or 'unknown processor'}, {platform.machine()}, {os.cpu_count()} logical cores, {platform.system()}"
    )


def in_batch(feed: Arrays, contract: Contract, batch_size: int, start: int = 0) -> Arrays:
    """`batch_size` rows from `start` on, going round if need be, of each input whose first axis is free."""
    resized = dict(feed)
    for name, value in feed.items():
        if value.size and value.ndim and (contract.inputs[name].shape or (None,))[0] is None:
            resized[name] = value[np.arange(start, start + batch_size) % len(value)]
    return resized


def _warmed_up(runners: Iterable[Runner], probe: Probe, contract: Contract, batch_size: int) -> Arrays:
    """The probe's rows, repeated up to `batch_size`; or the probe as it is, if its first axis is not a batch."""
    resized, runners = in_batch(probe.inputs, contract, batch_size), list(runners)
    with suppress(Exception):  # each runtime has exceptions of its own
        for run in runners:
            run(resized)
        return resized
    for run in runners:
        run(probe.inputs)
    return probe.inputs


def rounded(value: float | np.floating) -> float:
    return float(f"{value:.4g}")
