"""Running a variant on a file of samples, in the worker."""

import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from coldchain.compiler.checks.compare.judge import DOES_NOT_RUN
from coldchain.compiler.graph.errors import brief
from coldchain.compiler.precision.samples import BySample, Calls
from coldchain.compiler.probe_file import Probe, read_inputs, read_probes, write_probes
from coldchain.compiler.targets.fixed_shapes import fits
from coldchain.compiler.targets.worker import in_worker
from coldchain.config.job import Machine
from coldchain.runtimes.arrays import Arrays, Runner
from coldchain.runtimes.variants import load_variant
from coldchain_registry.bundle import Contract, Variant
from coldchain_registry.errors import CheckFailed, ColdchainError, OutsideDomain

_TIMED_SECONDS, _TIMED_CALLS = 0.05, 5


@dataclass(frozen=True)
class Answers:
    outputs: BySample
    milliseconds: float
    """Of the first call, at its best. Zero unless it was timed."""


def answers_of(
    folder: Path, variant: Variant, contract: Contract, calls: Calls, machine: Machine, timed_threads: int = 0
) -> Answers:
    """Raises `CheckFailed` if the variant does not run, or declines a call."""
    what = f"The {variant.target}-{variant.precision} variant's runtime"
    with tempfile.TemporaryDirectory(prefix="coldchain-") as scratch:
        file = Path(scratch, "answers.npz")
        arguments = (folder, variant, contract, calls.file, file, machine, timed_threads)
        milliseconds = in_worker(_write_answers, *arguments, what=what, machine=machine)
        answers = [probe.outputs for probe in read_probes(file, Contract(inputs={}, outputs=contract.outputs))]
    return Answers(calls.by_sample(answers), milliseconds)


def _write_answers(
    folder: Path, variant: Variant, contract: Contract, calls: Path, file: Path, machine: Machine, timed_threads: int
) -> float:
    def feeds() -> Iterator[Arrays]:
        probes = read_inputs(calls, contract)
        return (probe.inputs for probe in probes if probe.origin == "sample" and fits(probe, variant.input_shapes))

    try:
        with load_variant(folder, variant, contract, machine, timed_threads) as run:
            write_probes(
                file, (Probe("sample", {}, {k: np.array(x) for k, x in run(feed).items()}) for feed in feeds())
            )
            first = next(feeds(), None)
            return _best_milliseconds(run, first, timed_threads) if timed_threads and first is not None else 0
    except OutsideDomain as error:
        raise CheckFailed(f"it declines a sample. {error}") from error
    except (ColdchainError, MemoryError):
        raise
    except Exception as error:  # each runtime has exceptions of its own
        raise CheckFailed(f"{DOES_NOT_RUN}: {brief(error)}") from error


def _best_milliseconds(run: Runner, feed: Arrays, threads: int) -> float:
    """On one thread the processor's time is the call's, and other work on the machine does not add to it."""
    clock, seconds = time.process_time if threads == 1 else time.perf_counter, list[float]()
    ends = time.perf_counter() + _TIMED_SECONDS
    while len(seconds) < _TIMED_CALLS or time.perf_counter() < ends:
        started = clock()
        run(feed)
        seconds.append(clock() - started)
    return max(min(seconds) * 1000, 1e-3)
