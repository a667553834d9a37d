"""Samples in a CSV file: one row for each example, turned into arrays of the inputs' types and shapes."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from coldchain.compiler.checks.probes.samples.cells import flag_cells, number_cells
from coldchain.compiler.checks.probes.samples.columns import find_columns
from coldchain.compiler.checks.probes.samples.fitting import Inputs, batch_rows, converted, listed
from coldchain.compiler.checks.probes.samples.table_file import read_table
from coldchain.runtimes.arrays import Array, Arrays, as_array
from coldchain_registry.errors import UsageError

_MOST_EMPTY_CELLS = 1 << 18


def table_feeds(path: Path, inputs: Inputs) -> Iterator[Arrays]:
    table, delimiter = read_table(path)
    if not table:
        raise UsageError(f"The samples file {path.name} is empty.")
    columns, data = find_columns(table, inputs, path.name)
    wanted = sorted({column for group in columns.values() for column in group})
    if len(data) * len(wanted) > max(_MOST_EMPTY_CELLS, 10 * sum(map(len, data.values()))):
        raise UsageError(
            f"Nearly all cells of the {len(wanted):,} columns that {path.name} has for the model are empty."
        )
    rows = pd.DataFrame(
        [[row.get(column, "") for column in wanted] for row in data.values()], list(data), wanted, object
    )
    numeric = [
        column for name, spec in inputs.items() if spec.dtype not in ("string", "bool") for column in columns[name]
    ]
    numbers = number_cells(rows[list(dict.fromkeys(numeric))], delimiter, path.name)
    arrays = {}
    for name, spec in inputs.items():
        cells = rows[columns[name]]
        if spec.dtype == "string":
            values = as_array(cells.to_numpy(object))
        elif spec.dtype == "bool":
            values = flag_cells(cells, path.name)
        else:
            values = _typed(numbers[columns[name]].to_numpy(str), whole="int" in spec.dtype)
        arrays[name] = converted(values, spec, f"{name} in {path.name}")
    yield from _feeds(arrays, inputs, len(rows))


def _typed(cells: Array, *, whole: bool) -> Array:
    """The cells as numbers. Integers do not go through floats, which would round a 64-bit id."""
    if whole and all(re.fullmatch(r"[-+]?\d{1,19}", cell) and abs(int(cell)) < 2**63 for cell in cells.flat):
        return cells.astype(np.int64)
    return cells.astype(np.float64)


def _feeds(arrays: Arrays, inputs: Inputs, count: int) -> Iterator[Arrays]:
    """The rows in batches. If the batch size is fixed, the last one is filled up from the first rows."""
    firsts = {1 if spec.shape == () else spec.shape[0] for spec in inputs.values() if spec.shape is not None} - {None}
    rows = (
        max(size or 1 for size in firsts) if firsts else batch_rows(sum(value[0].nbytes for value in arrays.values()))
    )
    for start in range(0, count, rows):
        taken, feed = np.arange(start, start + rows if firsts else min(start + rows, count)) % count, {}
        for name, spec in inputs.items():
            value = arrays[name][taken]
            shape = value.shape if spec.shape is None else (len(taken), *(size or -1 for size in spec.shape[1:]))
            try:
                feed[name] = value.reshape(() if spec.shape == () else shape)
            except ValueError:
                raise UsageError(f"Rows of a table cannot fill {listed(inputs)}. Pass an .npz file.") from None
        yield feed
