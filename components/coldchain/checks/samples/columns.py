"""Finding a table's header, and the columns that belong to each of a model's inputs."""

import logging
import math
import re
from typing import Any

from coldchain.checks.samples.cells import is_number
from coldchain.checks.samples.fitting import Inputs, listed
from coldchain.checks.samples.table_file import HEAD_ROWS
from coldchain_registry.errors import UsageError

log = logging.getLogger(__name__)
Columns = dict[str, list[int]]


def find_columns(table: Any, inputs: Inputs, file: str) -> tuple[Columns, Any]:
    """Each input's columns, and the rows of data. What stands above the header, such as a title, is passed over."""
    for number, cells in table.head(HEAD_ROWS).iterrows():
        if columns := _by_name(cells, inputs, file):
            return columns, _below(table, number, file)
    if len(inputs) == 1:
        return _by_position(table, inputs, file)
    widest = max((list(cells) for _, cells in table.head(HEAD_ROWS).iterrows()), key=_count, default=[])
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
    head = {number: list(cells) for number, cells in table.head(HEAD_ROWS).iterrows()}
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
