"""A CSV file with one row for each example, turned into arrays of the inputs' types."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, compress, islice
from operator import itemgetter
from pathlib import Path

import numpy as np

from coldchain.compiler.checks.probes.samples.cells import NumberReader, read_flags
from coldchain.compiler.checks.probes.samples.columns import Layout, find_layout
from coldchain.compiler.checks.probes.samples.fitting import Block, Inputs, Labelling, batch_rows, batches, converted
from coldchain.compiler.checks.probes.samples.labelled_columns import find_labelled_layout
from coldchain.compiler.checks.probes.samples.table_file import Rows, open_table
from coldchain.runtimes.arrays import Array, Arrays
from coldchain_registry.bundle import TensorSpec
from coldchain_registry.errors import UsageError

MAX_SAMPLES_BYTES = 128 << 20
_BLOCK_CELLS = 1 << 16
_MOST_EMPTY_CELLS = 1 << 18


def table_feeds(path: Path, inputs: Inputs) -> Iterator[Arrays]:
    """The whole file is read first, since its last row may show that the numbers are unclear."""
    if path.is_file() and path.stat().st_size > MAX_SAMPLES_BYTES:
        raise UsageError(f"{path.name} is larger than the limit of {MAX_SAMPLES_BYTES >> 20} MiB. Pass an .npz file.")
    blocks = list(table_blocks(path, inputs))
    arrays = {name: np.concatenate([block.inputs[name] for block in blocks]) for name in inputs}
    rows = batch_rows(sum(value[0].nbytes for value in arrays.values()))
    yield from (feed for feed, _ in batches(arrays, inputs, rows))


def table_blocks(path: Path, inputs: Inputs, labelling: Labelling | None = None) -> Iterator[Block]:
    """The rows, some thousands at a time. They count only if the last block is reached without an error."""
    file = path.name
    with open_table(path) as (head, rows, delimiter):
        layout = find_labelled_layout(head, inputs, labelling, file) if labelling else find_layout(head, inputs, file)
        wanted = {*chain(*layout.inputs.values()), *layout.others.values()}
        data, reader = _data_rows(rows, layout, file), NumberReader(delimiter)
        size, count, filled = max(1, _BLOCK_CELLS // (layout.last + 1)), 0, 0
        while block := list(islice(data, size)):
            numbers, lines = zip(*block, strict=True)
            count += len(lines)
            filled += sum(len(cells) - cells.count("") for cells in lines)
            if count * len(wanted) > max(_MOST_EMPTY_CELLS, 10 * filled):
                raise UsageError(
                    f"Nearly all cells of the {len(wanted):,} columns that {file} has for the model are empty."
                )
            arrays = {
                name: converted(
                    _values(numbers, lines, layout.inputs[name], spec, reader, file), spec, f"{name} in {file}"
                )
                for name, spec in inputs.items()
            }
            others = {
                name: np.array([cells[column].strip() for cells in lines], "T")
                for name, column in layout.others.items()
            }
            yield Block(np.array(numbers), arrays, others, delimiter)
        if not count:
            raise UsageError(f"{file} has no rows below its header.")
        reader.finish()


def _data_rows(rows: Rows, layout: Layout, file: str) -> Rows:
    """The rows below the header, all of its width."""
    width, header = layout.last + 1, layout.header
    column, name = next(iter(header.items()), (0, None))
    for number, cells in rows:
        if number <= layout.start:
            continue
        if len(cells) < width:
            cells += [""] * (width - len(cells))
        if cells[column] == name and dict(compress(enumerate(cells), cells)) == header:
            continue  # files that were joined repeat their header
        if len(cells) > width:
            if "".join(cells[width:]).strip():
                first = "header" if header else "first rows"
                raise UsageError(
                    f"Row {number} of {file} has more cells than the {first}. Quote text that holds a separator."
                )
            del cells[width:]
        yield number, cells


def _values(
    numbers: Sequence[int],
    lines: Sequence[list[str]],
    columns: Sequence[int],
    spec: TensorSpec,
    reader: NumberReader,
    file: str,
) -> Array:
    picked = map(itemgetter(*columns), lines)
    cells: list[str] = list(chain.from_iterable(picked) if columns[1:] else picked)
    place = partial(_place, numbers, columns, file)
    if spec.dtype == "string":
        values = np.array(cells, object)
    elif spec.dtype == "bool":
        values = read_flags(cells, place)
    else:
        values = reader.read(cells, place, whole="int" in spec.dtype)
    return values.reshape(len(lines), len(columns))


def _place(numbers: Sequence[int], columns: Sequence[int], file: str, position: int) -> str:
    row, column = divmod(position, len(columns))
    return f"Row {numbers[row]}, column {columns[column] + 1} of {file}"
