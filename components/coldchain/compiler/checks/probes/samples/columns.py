"""Finding a table's header, and the columns that belong to each of a model's inputs."""

import logging
import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice

from coldchain.compiler.checks.probes.samples.cells import is_number
from coldchain.compiler.checks.probes.samples.fitting import Inputs, listed
from coldchain.compiler.checks.probes.samples.table_file import HEAD_ROWS, Row, Table, filled
from coldchain_registry.errors import UsageError

log = logging.getLogger(__name__)
Columns = dict[str, list[int]]
_PADDING = 100  # fewer empty columns at the end are missing values


@dataclass(frozen=True)
class Layout:
    """Where a table's data is."""

    inputs: Columns
    start: int
    """The number of the header, or with no header that of the row before the data."""
    header: Row
    last: int
    """No row may have a cell beyond this column."""
    others: dict[str, int] = field(default_factory=dict)
    """The columns of the label and the slices."""


def find_layout(table: Table, inputs: Inputs, file: str) -> Layout:
    """Find it from a table's first rows. What stands above the header, such as a title, is passed over."""
    head = first_rows(table)
    for number, cells in head.items():
        if columns := columns_by_name(cells, inputs, file):
            return Layout(columns, number, table[number], max(cells))
    if len(inputs) == 1:
        return _by_position(table, head, inputs, file)
    raise columns_error(max(head.values(), key=len), inputs, file)


def first_rows(table: Table) -> Table:
    return {number: filled(row) for number, row in islice(table.items(), HEAD_ROWS)}


def columns_error(header: Row, inputs: Inputs, file: str) -> UsageError:
    return UsageError(
        f"{file} has the columns {shown_names(header.values())}, but the model takes {listed(inputs)}.\n"
        "  Name a column after each input, or NAME_0, NAME_1 and so on for an input with several values."
    )


def rows_below(table: Table, header: int, file: str) -> Table:
    rows = {number: row for number, row in table.items() if number > header and row != table[header]}
    if not rows:
        raise UsageError(f"{file} has no rows below its header.")
    return rows


def normalized_name(name: str) -> str:
    return re.sub(r"[\W_]+", "_", name.casefold()).strip("_")


def input_width(inputs: Inputs, name: str) -> int | None:
    """How many cells one example takes, if the model says."""
    shape = inputs[name].shape
    return None if shape is None or None in shape[1:] else math.prod(size or 1 for size in shape[1:])


def columns_by_name(header: Row, inputs: Inputs, file: str) -> Columns | None:
    columns, normalized = {}, {column: normalized_name(cell) for column, cell in header.items()}
    for name in inputs:
        stem = normalized_name(name)
        near = [column for column, cell in normalized.items() if cell[:1] == stem[:1]]
        exact = [column for column in near if header[column] == name]
        alike = exact or [column for column in near if normalized[column].replace("_", "") == stem.replace("_", "")]
        pattern = re.compile(rf"{re.escape(stem)}_?(\d{{1,18}})")
        numbered = {
            column: int(match[1])
            for column in near
            if header[column] not in inputs and (match := pattern.fullmatch(normalized[column]))
        }
        if alike and input_width(inputs, name) in (1, None):
            columns[name] = alike
        elif numbered and input_width(inputs, name) in (len(numbered), None):
            columns[name] = sorted(numbered, key=numbered.__getitem__)
        else:
            return None
        if len(alike) > 1 or len(set(numbered.values())) < len(numbered):
            raise UsageError(
                f"{file} has more than one column for {name}: {shown_names(map(header.__getitem__, columns[name]))}."
            )
    return columns


def _by_position(table: Table, head: Table, inputs: Inputs, file: str) -> Layout:
    """A single input takes all columns in their order, if they are just as many as it has values."""
    ((name, spec),) = inputs.items()
    first = next(iter(head))
    if spec.dtype == "string":
        raise UsageError(f"{file} has no column called {name}. Its first row is {shown_names(head[first].values())}.")
    used = used_columns(table)
    full = [number for number, cells in head.items() if len(cells) >= min(len(used), 2)]
    data = next((number for number in full if all(map(is_number, head[number].values()))), None)
    header = max((number for number in full if data is None or number < data), default=None)
    if data is None:
        header = full[0] if full else first
    elif header is not None and any(map(is_number, head[header].values())):
        header = next((number for number in full if not any(map(is_number, head[number].values()))), None)
        data = full[0]
    elif header is None and list(head[data].values()) == list(map(str, range(len(head[data])))):
        header = data if len(table) > 1 and len(head[data]) > 1 else None  # pandas names columns 0, 1, 2
    if header is None:
        columns = sorted(used)
    else:  # a first column with no name is the row number that pandas and R write
        columns, last = list(head[header]), max(used_columns(rows_below(table, header, file)))
        if columns[-1] - last > _PADDING:  # a spreadsheet may name every column up to its last
            columns = [column for column in columns if column <= last] or columns
    if input_width(inputs, name) not in (len(columns), None):
        raise UsageError(
            f"{file} has {len(columns)} columns, {shown_names(head[header or data or 0].values())}, but the model "
            f"takes {listed(inputs)}.\n  Leave out the others, or call the model's {name}_0, {name}_1 and so on."
        )
    if header is None:
        return Layout({name: columns}, (data or 0) - 1, {}, columns[-1])
    log.info("Taking %s from the columns %s, in that order", name, shown_names(map(head[header].__getitem__, columns)))
    return Layout({name: columns}, header, table[header], columns[-1])


def used_columns(table: Table) -> set[int]:
    return {column for row in table.values() for column, cell in row.items() if not cell.isspace()}


def shown_names(cells: Iterable[str]) -> str:
    names = [repr(cell[:40]) for cell in islice(cells, 13)]
    return f"[{', '.join(names[:12])}{', ...' if len(names) > 12 else ''}]"
