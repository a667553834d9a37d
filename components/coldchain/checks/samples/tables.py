"""Samples in a CSV file: one row for each example, with columns matched to inputs by name."""

import csv
import io
import logging
import math
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from coldchain.arrays import Array, Arrays, as_array
from coldchain.checks.samples.cells import is_number, parsed_cells
from coldchain.checks.samples.fitting import Inputs, batch_rows, converted, listed
from coldchain_registry.errors import UsageError

log = logging.getLogger(__name__)

MAX_BYTES = 128 << 20
_HEAD_ROWS = 40

Columns = dict[str, list[int]]


def table_feeds(path: Path, inputs: Inputs) -> Iterator[Arrays]:
    table, delimiter = _read(path)
    if table.empty:
        raise UsageError(f"The samples file {path.name} is empty.")
    columns, rows = _body(table, inputs, path.name)
    numeric = [
        column for name, spec in inputs.items() if spec.dtype not in ("string", "bool") for column in columns[name]
    ]
    numbers = parsed_cells(rows, numeric, delimiter, path.name)
    arrays = {}
    for name, spec in inputs.items():
        cells = rows[columns[name]]
        if spec.dtype == "string":
            values = as_array(cells.to_numpy(object))
        elif spec.dtype == "bool":
            values = _flags(cells, path.name)
        else:
            values = _typed(numbers[columns[name]].to_numpy(str), whole="int" in spec.dtype)
        arrays[name] = converted(values, spec, f"{name} in {path.name}")
    yield from _feeds(arrays, inputs, len(rows))


def _read(path: Path) -> tuple[Any, str]:
    """Every cell as text, indexed by row number, without the rows and columns that are empty."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise UsageError(f"{path.name} is larger than the limit of {MAX_BYTES >> 20} MiB. Pass an .npz file.")
        text = path.read_text(encoding="utf-8-sig")
        if declared := re.match(r'"?sep=(.)"?\n', text):  # as Excel reads it
            text = text[declared.end() - 1 :]
        delimiter = declared[1] if declared else _delimiter(text)
        width = max(map(len, _rows(text, delimiter)), default=0) or 1
        options = {
            "dtype": str,
            "na_filter": False,
            "skip_blank_lines": False,
            "index_col": False,
            "skipinitialspace": True,
        }
        table = pd.read_csv(io.StringIO(text), sep=delimiter, header=None, names=range(width), **options)
    except UnicodeError as error:
        raise UsageError(f"{path.name} is not UTF-8 text. Save it as CSV in UTF-8.") from error
    except (OSError, ValueError, csv.Error) as error:
        raise UsageError(f"Cannot read the samples {path.name}: {error}") from error
    table.index += 1
    filled = table.map(str.strip) != ""
    return table.loc[filled.any(axis=1), filled.any(axis=0)], delimiter


def _rows(text: str, delimiter: str) -> Iterator[list[str]]:
    return csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)


def _delimiter(text: str) -> str:
    """The one that cuts the most of the first rows into the same number of cells. A comma may be a decimal mark."""

    def agreement(delimiter: str) -> int:
        widths = Counter(map(len, islice(_rows(text, delimiter), _HEAD_ROWS)))
        most = max((count for width, count in widths.items() if width > 1), default=0)
        return most if 2 * most >= widths[1] else 0  # a lone column of text may hold any of them here and there

    best = max("\t;|,", key=agreement)
    return best if agreement(best) >= min(2, len(text.strip().splitlines())) else ","


def _body(table: Any, inputs: Inputs, file: str) -> tuple[Columns, Any]:
    """Each input's columns, and the rows of data. What stands above the header, such as a title, is passed over."""
    for number, cells in table.head(_HEAD_ROWS).iterrows():
        if columns := _by_name(cells, inputs, file):
            return columns, _below(table, number, file)
    if len(inputs) == 1:
        return _by_position(table, inputs, file)
    widest = max((list(cells) for _, cells in table.head(_HEAD_ROWS).iterrows()), key=_count, default=[])
    raise UsageError(
        f"{file} has the columns {_shown(widest)}, but the model takes {listed(inputs)}.\n"
        "  Name a column after each input, or NAME_0, NAME_1 and so on for an input with several values."
    )


def _below(table: Any, header: int, file: str) -> Any:
    rows = table.loc[header + 1 :]
    rows = rows[(rows != table.loc[header]).any(axis=1)]  # files that were joined repeat their header
    if rows.empty:
        raise UsageError(f"{file} has no rows below its header.")
    named = table.loc[header].str.strip() != ""
    beyond = (rows.loc[:, named[named].index[-1] + 1 :].map(str.strip) != "").any(axis=1)
    if beyond.any():
        raise UsageError(
            f"Row {beyond.idxmax()} of {file} has more cells than the header. Quote text that holds a separator."
        )
    return rows


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "_", name.casefold()).strip("_")


def _width(inputs: Inputs, name: str) -> int | None:
    """How many cells one example takes, if the model says."""
    shape = inputs[name].shape
    return None if shape is None or None in shape[1:] else math.prod(size or 1 for size in shape[1:])


def _by_name(header: Any, inputs: Inputs, file: str) -> Columns | None:
    columns, plain = {}, header.map(_plain)
    for name in inputs:
        exact = list(header.index[header.str.strip() == name])
        alike = exact or list(plain.index[plain.str.replace("_", "") == _plain(name).replace("_", "")])
        numbered = plain.str.extract(rf"^{re.escape(_plain(name))}_?(\d+)$")[0].dropna().astype(int)
        numbered = numbered[~header[numbered.index].str.strip().isin(list(inputs))]
        if alike and _width(inputs, name) in (1, None):
            columns[name] = alike
        elif len(numbered) and _width(inputs, name) in (len(numbered), None):
            columns[name] = list(numbered.sort_values().index)
        else:
            return None
        if len(alike) > 1 or numbered.duplicated().any():
            raise UsageError(f"{file} has more than one column for {name}: {_shown(list(header[columns[name]]))}.")
    return columns


def _by_position(table: Any, inputs: Inputs, file: str) -> tuple[Columns, Any]:
    """A lone input takes all columns in their order, if they are just as many as it has values."""
    ((name, spec),) = inputs.items()
    head = {number: list(cells) for number, cells in table.head(_HEAD_ROWS).iterrows()}
    if spec.dtype == "string":
        raise UsageError(f"{file} has no column called {name}. Its first row is {_shown(next(iter(head.values())))}.")
    full = [number for number, cells in head.items() if _count(cells) >= min(table.shape[1], 2)]
    data = next((number for number in full if all(is_number(cell) for cell in head[number] if cell.strip())), None)
    header = max((number for number in full if data is None or number < data), default=None)
    if data is None:
        header = full[0] if full else next(iter(head))
    elif header is not None and any(map(is_number, head[header])):
        header, data = next((number for number in full if not any(map(is_number, head[number]))), None), full[0]
    elif header is None and [cell.strip() for cell in head[data] if cell.strip()] == list(
        map(str, range(_count(head[data])))
    ):
        header = data if len(table) > 1 and _count(head[data]) > 1 else None  # pandas names columns 0, 1, 2
    rows = table.loc[data:] if header is None else _below(table, header, file)
    # A first column with no name is the row number that pandas and R write.
    columns = [column for column in table.columns if header is None or table.at[header, column].strip()]
    if _width(inputs, name) not in (len(columns), None):
        raise UsageError(
            f"{file} has {len(columns)} columns, {_shown(head[header or data or 0])}, but the model takes "
            f"{listed(inputs)}.\n  Leave out the others, or call the model's {name}_0, {name}_1 and so on."
        )
    if header is not None:
        log.info("Taking %s from the columns %s, in that order", name, _shown(head[header]))
    return {name: columns}, rows


def _count(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _shown(cells: list[str]) -> str:
    names = [repr(cell.strip()[:40]) for cell in cells if cell.strip()]
    return f"[{', '.join(names[:12])}{', ...' if len(names) > 12 else ''}]"


def _typed(cells: Array, *, whole: bool) -> Array:
    """Integers do not go through floats, which would round a 64-bit id."""
    if whole and all(re.fullmatch(r"[-+]?\d{1,19}", cell) and abs(int(cell)) < 2**63 for cell in cells.flat):
        return cells.astype(np.int64)
    return cells.astype(np.float64)


def _flags(cells: Any, file: str) -> Array:
    words = cells.map(lambda cell: cell.strip().lower())
    true, false = words.isin(["true", "yes", "1", "1.0"]), words.isin(["false", "no", "0", "0.0"])
    if len(wrong := np.argwhere(~(true | false).to_numpy())):
        row, column = wrong[0]
        raise UsageError(
            f"Row {cells.index[row]} of {file} has {cells.iat[row, column]!r}, which is not true or false."
        )
    return np.asarray(true.to_numpy(bool))


def _feeds(arrays: Arrays, inputs: Inputs, count: int) -> Iterator[Arrays]:
    """A model with a fixed batch size gets batches of that size, the last one filled up from the first rows."""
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
