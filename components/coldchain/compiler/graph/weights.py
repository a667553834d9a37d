"""The large constants of a graph, and the files that they are mapped from.

TensorFlow and the converters copy a protobuf a dozen times as they work on it. So they get a graph's structure, and its
weights are put in afterwards.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal, TypeGuard, TypeVar

import numpy as np

from coldchain.runtimes.arrays import Array, numpy_dtype
from coldchain_registry.bundle import Record

SMALLEST_WEIGHT_BYTES = 4 << 10
MOST_INLINE_BYTES = 16 << 20
"""This much of a graph's weights stays in it, so that a small model goes through every tool as it is."""
ALIGNMENT = 64
"""TensorFlow copies an array that starts anywhere else."""

Key = TypeVar("Key")


class Stored(Record):
    """Where an array is on disk."""

    file: Path
    offset: int
    dtype: str
    shape: tuple[int, ...]


def is_weight(value: Array | None) -> TypeGuard[Array]:
    return value is not None and value.nbytes >= SMALLEST_WEIGHT_BYTES and is_plain(value)


def is_plain(value: Array) -> bool:
    """Whether it holds numbers that every format stores as NumPy does."""
    return value.dtype.kind in "fiu" or value.dtype.name == "bfloat16"


def heaviest(weights: Mapping[Key, Array]) -> list[Key]:
    """The largest of `weights`, as many as it takes for the rest to stay inline."""
    rest, chosen = sum(value.nbytes for value in weights.values()), []
    for key in sorted(weights, key=lambda key: -weights[key].nbytes):
        if rest <= MOST_INLINE_BYTES:
            break
        rest -= weights[key].nbytes
        chosen.append(key)
    return chosen


def raw(value: Array) -> memoryview:
    """An array's bytes, copied only if they are not in order."""
    return np.ascontiguousarray(value).reshape(-1).view(np.uint8).data


def store(weights: Mapping[Key, Array], file: Path) -> dict[Key, Stored]:
    """Write arrays to one file."""
    stored = {}
    file.unlink(missing_ok=True)  # rather than cut short under whoever has it mapped
    with file.open("wb") as stream:
        stream.write(bytes(ALIGNMENT))  # an empty file cannot be mapped
        for key, value in weights.items():
            stored[key] = Stored(file=file, offset=stream.tell(), dtype=value.dtype.name, shape=value.shape)
            stream.write(raw(value))
            stream.write(bytes(-value.nbytes % ALIGNMENT))
    return stored


def mapped(stored: Mapping[Key, Stored], mode: Literal["r", "c"] = "r") -> dict[Key, Array]:
    """The arrays, which take memory only once they are read, and none after the last of them is let go."""
    files = {file: np.memmap(file, mode=mode) for file in {item.file for item in stored.values()}}
    return {
        key: np.ndarray(item.shape, numpy_dtype(item.dtype), files[item.file], item.offset)
        for key, item in stored.items()
    }


def on_disk(weights: Mapping[Key, Array], file: Path) -> dict[Key, Stored]:
    """Where another process finds each array. Those that are not mapped from a file already are written to `file`."""
    found = {key: place for key, value in weights.items() if (place := _mapped_from(value))}
    return found | store({key: value for key, value in weights.items() if key not in found}, file)


def _mapped_from(value: Array) -> Stored | None:
    whole = value
    while isinstance(whole.base, np.ndarray):
        whole = whole.base
    if not (isinstance(whole, np.memmap) and whole.filename and value.flags.c_contiguous):
        return None
    offset = whole.offset + value.ctypes.data - whole.ctypes.data
    return Stored(file=Path(whole.filename), offset=offset, dtype=value.dtype.name, shape=value.shape)
