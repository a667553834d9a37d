"""Matching arrays to a model's inputs, by name, shape and type."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from coldchain.compiler.checks.differences import describe
from coldchain.runtimes.arrays import Array, Arrays, as_array, is_float, numpy_dtype
from coldchain_registry.bundle import TensorSpec, shape_fits
from coldchain_registry.errors import UsageError

Inputs = Mapping[str, TensorSpec]

_BATCH_ROWS = 32
_BATCH_BYTES = 8 << 20


@dataclass(frozen=True)
class Labelling:
    """The columns of a labelled file, or the keys of its arrays."""

    label: str
    slices: Sequence[str] = ()
    features: Sequence[str] = ()
    """Those that make up a single input, in order. Without them, inputs go by name."""

    def roles(self) -> dict[str, str]:
        return dict.fromkeys(self.slices, "slice") | {self.label: "label"}

    def only_input(self, inputs: Inputs) -> str:
        if len(inputs) != 1:
            raise UsageError(f"Features are listed for a model with one input, and this one takes {listed(inputs)}.")
        return next(iter(inputs))


@dataclass(frozen=True)
class Block:
    """Some rows of a file. Every array has one item for each."""

    numbers: Array
    """What to call each row in a message."""
    inputs: Arrays
    others: Arrays = field(default_factory=dict)
    """The label and the slices. From a table, they are text."""
    delimiter: str = ","


def batch_rows(row_bytes: int) -> int:
    return max(1, min(_BATCH_ROWS, _BATCH_BYTES // max(row_bytes, 1)))


def batches(arrays: Arrays, inputs: Inputs, rows: int) -> Iterator[tuple[Arrays, int]]:
    """Feeds of `rows` rows, each with how many count. A fixed batch size is kept, by filling up from the first rows."""
    fixed = {1 if spec.shape == () else spec.shape[0] for spec in inputs.values() if spec.shape is not None} - {None}
    rows, count = max(size or 1 for size in fixed) if fixed else rows, min(map(len, arrays.values()))
    for start in range(0, count, rows):
        taken, feed = np.arange(start, start + rows if fixed else min(start + rows, count)) % count, {}
        for name, spec in inputs.items():
            value = arrays[name][taken]
            try:
                feed[name] = value.reshape(_batch_shape(value.shape, spec))
            except ValueError:
                raise UsageError(f"Rows of a table cannot fill {listed(inputs)}. Pass an .npz file.") from None
        yield feed, min(rows, count - start)


def _batch_shape(shape: tuple[int, ...], spec: TensorSpec) -> tuple[int, ...]:
    if shape_fits(spec.shape, shape):
        return shape
    return (shape[0], *(size or -1 for size in spec.shape[1:])) if spec.shape else ()


def listed(inputs: Inputs) -> str:
    return ", ".join(f"{name} {spec.describe()}" for name, spec in inputs.items()) or "no input"


def match_names(found: Mapping[str, str], inputs: Inputs, origin: str) -> dict[str, str]:
    """For each input, its key among `found`, whose values describe the arrays. One array goes to a single input."""
    if len(found) == len(inputs) == 1:
        return dict(zip(inputs, found, strict=True))
    keys = {key if key in inputs else key.removesuffix(":0"): key for key in found}
    if keys.keys() != inputs.keys() or len(keys) != len(found):
        held = ", ".join(f"{key} {text}".strip() for key, text in found.items()) or "nothing"
        raise UsageError(f"{origin} holds {held}, but the model takes {listed(inputs)}.")
    return {name: keys[name] for name in inputs}


def conform(given: Any, inputs: Inputs, origin: str) -> Arrays:
    """A feed from nested lists or arrays, named or not. Named columns may make up a single input's rows."""
    try:
        named = {key: as_array(value) for key, value in (given if isinstance(given, Mapping) else {"": given}).items()}
    except ValueError as error:
        raise UsageError(f"{origin} has rows of different lengths.") from error
    if len(inputs) == 1 < len(named) and len({value.shape for value in named.values()}) == 1:
        named = {"": np.stack(list(named.values()), -1)}
    keys = match_names({key: describe(value) for key, value in named.items()}, inputs, origin)
    feed = {}
    for name, spec in inputs.items():
        value = named[keys[name]]
        if value.ndim == 1 and spec.shape and spec.shape[1:] == (1,):
            value = value[:, None]
        require_shape(value.shape, describe(value), spec, f"{name} in {origin}")
        feed[name] = converted(value, spec, f"{name} in {origin}")
    return feed


def require_shape(shape: Sequence[int], described: str, spec: TensorSpec, what: str) -> None:
    if not shape_fits(spec.shape, shape):
        raise UsageError(f"{what} is {described}, but the model takes {spec.describe()}.")


def converted(value: Array, spec: TensorSpec, what: str) -> Array:
    """`value` in the input's type. Floats may be rounded; any other change of a value raises `UsageError`."""
    value = as_array(value)
    if value.dtype == object and spec.dtype == "string" and all(isinstance(item, bytes) for item in value.flat):
        return value
    if spec.dtype != "string" and (value.dtype.kind in "biuf" or (is_float(value) and "complex" in spec.dtype)):
        with np.errstate(all="ignore"):
            result = value.astype(numpy_dtype(spec.dtype), copy=False)
        changed = np.isfinite(result) != np.isfinite(value) if is_float(result) else result != value
        if not changed.any():
            return result
        raise UsageError(
            f"{what} is {describe(value)} and holds {value[changed].flat[0]}, but the model takes {spec.describe()}."
        )
    raise UsageError(f"{what} is {describe(value)}, but the model takes {spec.describe()}.")
