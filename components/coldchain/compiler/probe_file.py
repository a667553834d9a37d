"""A probe is one call's inputs and, once the source has run, its outputs. Probes are kept in an `.npz` file."""

import hashlib
import zipfile
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, cast

import numpy as np

from coldchain.runtimes.arrays import Array, Arrays, from_stored
from coldchain_registry.bundle import Contract

Origin = Literal["sample", "example", "synthetic", "step", "edge"]
"""A step is one of several calls in a row of a model with explicit state. An edge aims at a threshold or the like."""

REAL: tuple[Origin, ...] = ("sample", "example")
MADE_UP: tuple[Origin, ...] = ("synthetic", "step", "edge")


@dataclass(frozen=True)
class Probe:
    """A probe carries all that judging it takes, so any part of a file of probes is judged as it is in the whole."""

    origin: Origin
    inputs: Arrays
    outputs: Arrays = field(default_factory=dict)
    scales: Arrays = field(default_factory=dict)
    """What each output's error is a share of. Infinite where the source disagrees with itself."""
    tolerances: Arrays = field(default_factory=dict)
    ties: Arrays = field(default_factory=dict)
    """How far each element of an output may move with how a tie between the source's scores is broken."""
    between: Arrays = field(default_factory=dict)
    """What the front of each split target hands to the rest, as TARGET/NAME."""

    @property
    def size(self) -> int:
        return sum(value.size for value in self.inputs.values())


def feed_digest(feed: Arrays) -> str:
    digest = hashlib.sha256()
    for value in feed.values():
        digest.update(repr(value.tolist() if value.dtype == object else value.shape).encode())
        digest.update(b"" if value.dtype == object else value.tobytes())
    return digest.hexdigest()


def write_probes(path: Path, probes: Iterable[Probe]) -> Counter[str]:
    """Write probes one at a time, under the keys `NUMBER/ORIGIN/FIELD/NAME`."""
    counts: Counter[str] = Counter()
    with zipfile.ZipFile(path, "w") as archive:
        for number, probe in enumerate(probes):
            counts[probe.origin] += 1
            _write(archive, number, probe)
    return counts


def amend_probes(path: Path, additions: Iterable[Probe]) -> None:
    """Add fields to the probes in a file, given in the same order."""
    with zipfile.ZipFile(path, "a") as archive:
        for number, probe in enumerate(additions):
            _write(archive, number, probe)


def read_probes(path: Path, contract: Contract) -> Iterator[Probe]:
    with np.load(path) as archive:
        keys: defaultdict[tuple[str, str], list[tuple[str, str, str]]] = defaultdict(list)
        for key in archive.files:
            number, origin, part, name = key.split("/", 3)
            keys[number, origin].append((key, part, name))
        for (_, origin), entries in keys.items():
            parts: defaultdict[str, Arrays] = defaultdict(dict)
            for key, part, name in entries:
                parts[part][name] = archive[key]
            for part, specs in (("inputs", contract.inputs), ("outputs", contract.outputs)):
                parts[part] = {name: from_stored(parts[part][name], spec.dtype) for name, spec in specs.items()}
            yield Probe(cast(Origin, origin), **parts)


def read_inputs(path: Path, contract: Contract) -> Iterator[Probe]:
    """The probes without their outputs, which the file need not hold."""
    return read_probes(path, Contract(inputs=contract.inputs, outputs={}))


def write_arrays(archive: zipfile.ZipFile, arrays: Mapping[str, Array]) -> None:
    """Like `np.savez`, for any name, and with no date, so that the same arrays give the same bytes."""
    for name, value in arrays.items():
        with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as stream:
            widened = value.astype(np.float32) if value.dtype.name == "bfloat16" else value
            np.lib.format.write_array(stream, widened, allow_pickle=False)


def _write(archive: zipfile.ZipFile, number: int, probe: Probe) -> None:
    for part in ("inputs", "outputs", "scales", "tolerances", "ties", "between"):
        prefix = f"{number:05}/{probe.origin}/{part}"
        write_arrays(archive, {f"{prefix}/{name}": _storable(value) for name, value in getattr(probe, part).items()})


def _storable(value: Array) -> Array:
    """NumPy's own strings lose trailing zero bytes, so each gets a closing dot."""
    if value.dtype == object:
        return np.array([item + b"." for item in value.ravel()], dtype="S").reshape(value.shape)
    return value
