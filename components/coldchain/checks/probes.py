"""A probe is one call's inputs and, once the source has run, its outputs. Probes are kept in an `.npz` file."""

import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np

from coldchain.arrays import Array, Arrays, as_array, numpy_dtype
from coldchain_registry.bundle import Contract

Origin = Literal["sample", "example", "synthetic", "step"]
"""A step is one of several calls in a row of a model with explicit state."""


@dataclass(frozen=True)
class Probe:
    origin: Origin
    inputs: Arrays
    outputs: Arrays = field(default_factory=dict)


def write_probes(path: Path, probes: Iterable[Probe]) -> Counter[str]:
    """Write probes one at a time, under the keys `NUMBER/ORIGIN/inputs/NAME` and `.../outputs/NAME`."""
    counts: Counter[str] = Counter()
    with zipfile.ZipFile(path, "w") as archive:
        for number, probe in enumerate(probes):
            counts[probe.origin] += 1
            for side, arrays in (("inputs", probe.inputs), ("outputs", probe.outputs)):
                for name, value in arrays.items():
                    entry = zipfile.ZipInfo(f"{number:05}/{probe.origin}/{side}/{name}.npy")
                    with archive.open(entry, "w", force_zip64=True) as stream:
                        np.lib.format.write_array(stream, _storable(value), allow_pickle=False)
    return counts


def read_probes(path: Path, contract: Contract) -> Iterator[Probe]:
    with np.load(path) as archive:
        for prefix in dict.fromkeys("/".join(key.split("/")[:2]) for key in archive.files):
            inputs, outputs = (
                {name: _restored(archive[f"{prefix}/{side}/{name}"], spec.dtype) for name, spec in specs.items()}
                for side, specs in (("inputs", contract.inputs), ("outputs", contract.outputs))
            )
            yield Probe(prefix.split("/")[1], inputs, outputs)  # type: ignore[arg-type]


def _storable(value: Array) -> Array:
    """NumPy's own strings lose trailing zero bytes, so each gets a closing dot. bfloat16 is widened."""
    if value.dtype == object:
        return np.array([item + b"." for item in value.ravel()], dtype="S").reshape(value.shape)
    return value.astype(np.float32) if value.dtype.name == "bfloat16" else value


def _restored(value: Array, dtype: str) -> Array:
    if dtype == "string":
        return np.array([item[:-1] for item in as_array(value).ravel()], dtype=object).reshape(value.shape)
    return value.astype(numpy_dtype(dtype), copy=False)
