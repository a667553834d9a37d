"""Samples in an `.npz` or `.npy` file. Rows are read as they are needed, so the file may be larger than memory."""

import math
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path
from typing import IO

import numpy as np

from coldchain.compiler.checks.probes.samples.fitting import (
    Block,
    Inputs,
    Labelling,
    batch_rows,
    converted,
    match_names,
    require_shape,
)
from coldchain.runtimes.arrays import Array, Arrays
from coldchain_registry.bundle import TensorSpec, shape_fits
from coldchain_registry.errors import UsageError, suggestion

_BLOCK_BYTES = 1 << 20


class _Stored:
    """An array in a stream, of which only the header has been read."""

    def __init__(self, stream: IO[bytes]) -> None:
        formats = np.lib.format
        read_header = (
            formats.read_array_header_1_0 if formats.read_magic(stream) == (1, 0) else formats.read_array_header_2_0
        )
        self.shape, self.by_column, self.dtype = read_header(stream)
        if self.dtype.hasobject:
            raise ValueError("it holds pickled objects. Save text with dtype=str, and sequences padded to one length")
        self._stream = stream
        self.type_name = "string" if self.dtype.kind in "SU" else self.dtype.name
        self.described = f"{self.type_name}{list(self.shape)}"
        self.row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize

    def whole(self) -> Array:
        return self._read(self.shape[::-1]).T if self.by_column else self._read(self.shape)

    def batches(self, rows: int) -> Iterator[Array]:
        whole = self.whole() if self.by_column else None
        for start in range(0, self.shape[0], rows):
            shape = (min(rows, self.shape[0] - start), *self.shape[1:])
            yield self._read(shape) if whole is None else whole[start : start + rows]

    def _read(self, shape: tuple[int, ...]) -> Array:
        size = math.prod(shape) * self.dtype.itemsize
        if len(content := self._stream.read(size)) < size:
            raise EOFError("it is cut short")
        return np.ndarray(shape, self.dtype, bytearray(content))


def numpy_feeds(path: Path, inputs: Inputs) -> Iterator[Arrays]:
    with _opened(path) as stored:
        keys = match_names({key: item.described for key, item in stored.items()}, inputs, path.name)
        arrays = {name: stored[key] for name, key in keys.items()}
        for name, item in arrays.items():
            require_shape(item.shape, item.described, inputs[name], f"{name} in {path.name}")
        lengths = {item.shape[:1] for item in arrays.values()}
        batched = len(lengths) == 1 and all(spec.shape and spec.shape[0] is None for spec in inputs.values())
        if batched and lengths == {(0,)}:
            raise UsageError(f"{path.name} holds no rows.")
        rows = batch_rows(sum(item.row_bytes for item in arrays.values()))
        parts = [item.batches(rows) if batched else [item.whole()] for item in arrays.values()]
        for values in zip(*parts, strict=True):
            pairs = zip(inputs.items(), values, strict=True)
            yield {name: converted(value, spec, f"{name} in {path.name}") for (name, spec), value in pairs}


def numpy_blocks(path: Path, inputs: Inputs, labelling: Labelling) -> Iterator[Block]:
    """The rows of a labelled `.npz` file. Arrays that nothing asks for are passed over."""
    with _opened(path) as stored:
        for key, role in [*labelling.roles().items(), *((key, "feature") for key in labelling.features)]:
            if key not in stored:
                raise UsageError(f"{path.name} has no {role} array {key!r}.{suggestion(key, stored)}")
        keys = _input_keys(
            {key: item for key, item in stored.items() if key != labelling.label}, inputs, labelling, path.name
        )
        used = {key: stored[key] for key in (*labelling.roles(), *chain(*keys.values()))}
        if len(lengths := {item.shape[:1] for item in used.values()}) > 1 or lengths == {()}:
            held = ", ".join(f"{key} {item.described}" for key, item in used.items())
            raise UsageError(f"The arrays of {path.name} must have one row for each example, and are {held}.")
        if lengths == {(0,)}:
            raise UsageError(f"{path.name} holds no rows.")
        rows = max(32, _BLOCK_BYTES // max(1, sum(item.row_bytes for item in used.values())))
        for number, values in enumerate(zip(*(item.batches(rows) for item in used.values()), strict=True)):
            parts = dict(zip(used, values, strict=True))
            arrays = {
                name: converted(
                    np.column_stack([parts[key] for key in group]) if group[1:] else parts[group[0]],
                    inputs[name],
                    f"{name} in {path.name}",
                )
                for name, group in keys.items()
            }
            numbers = np.arange(len(values[0])) + number * rows + 1
            yield Block(numbers, arrays, {key: parts[key] for key in labelling.roles()})


def _input_keys(stored: dict[str, _Stored], inputs: Inputs, labelling: Labelling, file: str) -> dict[str, list[str]]:
    if labelling.features:
        return {labelling.only_input(inputs): list(labelling.features)}
    found = {key: item for key, item in stored.items() if key.removesuffix(":0") in inputs}
    if len(found) < len(inputs):
        found = {key: item for key, item in stored.items() if key in found or key not in labelling.slices}
    if len(inputs) == 1 < len(found):
        (spec,) = inputs.values()
        found = {key: item for key, item in found.items() if _rows_fit(item.shape, spec)} or found
    keys = match_names({key: item.described for key, item in found.items()}, inputs, file)
    for name, key in keys.items():
        if not _rows_fit(found[key].shape, inputs[name]):
            raise UsageError(
                f"{key} in {file} is {found[key].described}, but the model takes {inputs[name].describe()}."
            )
    return {name: [key] for name, key in keys.items()}


def _rows_fit(shape: tuple[int, ...], spec: TensorSpec) -> bool:
    """Whether each row is one example of the input, give or take a last axis of 1."""
    return spec.shape is None or any(shape_fits(spec.shape[1:], row) for row in (shape[1:], (*shape[1:], 1)))


def numpy_specs(path: Path) -> dict[str, TensorSpec]:
    with _opened(path) as stored:
        return {
            key or "input": TensorSpec(
                tensor="",
                dtype="float32" if item.type_name == "float64" else item.type_name,
                shape=(None, *item.shape[1:])[: len(item.shape)],
            )
            for key, item in stored.items()
        }


@contextmanager
def _opened(path: Path) -> Iterator[dict[str, _Stored]]:
    try:
        with ExitStack() as stack:
            if path.suffix.lower() == ".npy":
                yield {"": _Stored(stack.enter_context(path.open("rb")))}
                return
            archive = stack.enter_context(zipfile.ZipFile(path))
            yield {
                name.removesuffix(".npy"): _Stored(stack.enter_context(archive.open(name)))
                for name in archive.namelist()
            }
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise UsageError(f"Cannot read {path.name}: {error}.") from error
