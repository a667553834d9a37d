"""The user's samples one by one: the three parts that they are split into, and calls made of some of them."""

import random
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from coldchain.compiler.probe_file import Probe, feed_digest, read_probes, write_probes
from coldchain.compiler.targets.fixed_shapes import fits
from coldchain.runtimes.arrays import Arrays
from coldchain_registry.bundle import Contract
from coldchain_registry.errors import Refused

FEWEST_SAMPLES = 8

BySample = dict[str, Arrays]
"""Outputs, by the key of the sample that they are for."""


@dataclass(frozen=True)
class Sample:
    key: str
    """The digest of its inputs."""
    inputs: Arrays
    outputs: Arrays
    rows: slice | None
    """Where it is in its probe. None if the probe's arrays have no row for each sample, so that it is all of it."""


@dataclass(frozen=True)
class Split:
    """The keys of the samples in each part, in a random order."""

    calibrate: list[str]
    choose: list[str]
    judge: list[str]


@dataclass(frozen=True)
class Calls:
    """A file of probes, and the keys of the samples in each."""

    file: Path
    keys: list[list[str]]

    def by_sample(self, answers: Sequence[Arrays]) -> BySample:
        return {
            key: _taken(outputs, slice(row, row + 1) if keys[1:] else None)
            for keys, outputs in zip(self.keys, answers, strict=True)
            for row, key in enumerate(keys)
        }


def split_samples(reference: Path, contract: Contract, seed: int = 0) -> Split:
    """Half judge, whatever the seed. Splitting by digest keeps order and repeats from leaking any to the other half."""
    keys = sorted(
        {sample.key for probe in sample_probes(reference, contract) for sample in samples_in(probe, contract)}
    )
    if len(keys) < FEWEST_SAMPLES:
        raise Refused(
            f"A lower precision needs {FEWEST_SAMPLES} or more different real inputs, and there are {len(keys)}.\n"
            "  Pass them with --samples. A quarter calibrate, a quarter choose, and the other half judge."
        )
    seen = random.Random(seed).sample(keys[: len(keys) // 2], len(keys) // 2)
    return Split(seen[: len(seen) // 2], seen[len(seen) // 2 :], keys[len(keys) // 2 :])


def sample_probes(reference: Path, contract: Contract) -> Iterator[Probe]:
    return (probe for probe in read_probes(reference, contract) if probe.origin == "sample")


def samples_in(probe: Probe, contract: Contract) -> list[Sample]:
    """Each row, if every input and output has one for each sample. Otherwise the probe is one sample."""
    lengths = {value.shape[:1] for value in (*probe.inputs.values(), *probe.outputs.values())}
    batched = all(spec.shape is None or spec.shape[:1] == (None,) for spec in contract.inputs.values())
    length = lengths.pop() if batched and len(lengths) == 1 else ()
    parts = [slice(row, row + 1) for row in range(length[0])] if length else [None]
    feeds = ((rows, _taken(probe.inputs, rows)) for rows in parts)
    return [Sample(feed_digest(feed), feed, _taken(probe.outputs, rows), rows) for rows, feed in feeds]


def write_calls(
    reference: Path,
    contract: Contract,
    wanted: Collection[str],
    file: Path,
    batch_size: int = 1,
    shapes: Mapping[str, tuple[int | None, ...]] | None = None,
) -> Calls:
    """Write the `wanted` samples that fit `shapes`, with up to `batch_size` in a call."""
    unwritten, keys = set(wanted), list[list[str]]()

    def call(batch: list[Sample]) -> Probe:
        keys.append([sample.key for sample in batch])
        joined = (np.concatenate([sample.inputs[name] for sample in batch]) for name in contract.inputs)
        return Probe("sample", dict(zip(contract.inputs, joined, strict=True)) if batch[1:] else batch[0].inputs)

    def calls() -> Iterator[Probe]:
        waiting: dict[object, list[Sample]] = {}
        for probe in (item for item in sample_probes(reference, contract) if fits(item, shapes or {})):
            for sample in samples_in(probe, contract):
                if sample.key in unwritten:
                    unwritten.remove(sample.key)
                    form = tuple(value.shape for value in sample.inputs.values())
                    waiting.setdefault(form, []).append(sample)
                    if sample.rows is None or len(waiting[form]) == batch_size:
                        yield call(waiting.pop(form))
        yield from map(call, waiting.values())

    write_probes(file, calls())
    return Calls(file, keys)


def _taken(arrays: Arrays, rows: slice | None) -> Arrays:
    return arrays if rows is None else {name: np.atleast_1d(value)[rows] for name, value in arrays.items()}
