"""The user's own inputs, read from a file and held to the contract."""

import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from coldchain.arrays import Array, Arrays, as_array, numpy_dtype
from coldchain_registry.bundle import TensorSpec
from coldchain_registry.errors import UsageError


def read_samples(path: Path, inputs: Mapping[str, TensorSpec]) -> Iterator[Arrays]:
    yield conform(_load(path), inputs, path.name)


def sample_specs(path: Path | None) -> dict[str, TensorSpec]:
    """The inputs that samples imply, for a model that does not declare its own."""
    arrays = {} if path is None else _load(path)
    named = arrays if isinstance(arrays, dict) else {"input": arrays}
    dtypes = {"float64": "float32", "object": "string"}
    return {
        name: TensorSpec(
            tensor="",
            dtype=dtypes.get(value.dtype.name, value.dtype.name),
            shape=(None, *value.shape[1:])[: value.ndim],
        )
        for name, value in named.items()
    }


def conform(given: Any, inputs: Mapping[str, TensorSpec], origin: str) -> Arrays:
    """Match arrays to inputs by name. A lone array goes to a lone input, whatever it is called."""
    named = dict(given) if isinstance(given, Mapping) else {"": given}
    if len(named) == len(inputs) == 1:
        named = dict(zip(inputs, named.values(), strict=True))
    if named.keys() != inputs.keys():
        raise UsageError(f"{origin} holds {sorted(named)}, but the model takes {sorted(inputs)}.")
    return {name: _fitted(as_array(named[name]), spec, f"{name} in {origin}") for name, spec in inputs.items()}


def _fitted(value: Array, spec: TensorSpec, what: str) -> Array:
    fits = spec.shape is None or (
        len(spec.shape) == value.ndim
        and all(size in (None, found) for size, found in zip(spec.shape, value.shape, strict=True))
    )
    if fits and (value.dtype == object) == (spec.dtype == "string"):
        converted = value.astype(numpy_dtype(spec.dtype))
        if "float" in spec.dtype or np.array_equal(converted, value):
            return converted
    raise UsageError(f"{what} is {value.dtype.name}{list(value.shape)}, but the model takes {spec.describe()}.")


def _load(path: Path) -> Arrays | Array:
    try:
        loaded = np.load(path)
        return as_array(loaded) if isinstance(loaded, np.ndarray) else {name: as_array(loaded[name]) for name in loaded}
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise UsageError(f"Cannot read the samples {path.name}: {error}") from error
