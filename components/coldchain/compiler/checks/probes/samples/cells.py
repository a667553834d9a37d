"""Flags and numbers in the cells of a table. A number may have a decimal point or a decimal comma."""

import re
from typing import Any

import numpy as np

from coldchain.runtimes.arrays import Array
from coldchain_registry.errors import UsageError

_NUMBER = r"(?i)[-+]?(?:(?:[0-9]+[.,]?[0-9]*|[.,][0-9]+)(?:e[-+]?[0-9]+)?|nan|inf|infinity)"
# Thousands marks that can be nothing else: 1,234.5 and 1.234,5 and 1 234.
_GROUPED = re.compile(
    r"[-+]?[1-9]\d{0,2}(?:(?:(,)\d{3})+\.\d+|(?:(\.)\d{3})+,\d+|(?:([\xa0\u202f'])\d{3})+(?:[.,]\d+)?)"
)
_MAY_BE_THOUSANDS = r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}"


def is_number(cell: str) -> bool:
    return bool(re.fullmatch(_NUMBER, _tidy(cell)))


def number_cells(cells: Any, delimiter: str, file: str) -> Any:
    """The cells as text that NumPy reads. Raises `UsageError` where a mark may be a decimal or a thousands mark."""
    cells = cells.map(_tidy)
    numbers, commas, points, unclear = (
        _matching(cells, pattern) for pattern in (_NUMBER, ".*,.*", r".*\..*", _MAY_BE_THOUSANDS)
    )
    _refuse(cells, ~numbers, file, "which is not a number. Write it like 1234.5, or nan if it is missing.")
    advice = "Write every number like 1234.5, with no thousands mark."
    if points.any():
        _refuse(cells, commas, file, f"and other numbers have a decimal point. {advice}")
    for marked in (commas, points) if delimiter == ";" else (commas,):
        if not (marked & ~unclear).any():
            _refuse(cells, marked, file, f"where the mark may stand for decimals or for thousands. {advice}")
    return cells.map(lambda cell: cell.replace(",", ".")) if commas.any() else cells


def flag_cells(cells: Any, file: str) -> Array:
    words = cells.map(lambda cell: cell.strip().lower())
    true, false = (_matching(words, pattern) for pattern in (r"true|yes|1|1\.0", r"false|no|0|0\.0"))
    _refuse(cells, ~(true | false), file, "which is not true or false.")
    return true


def _matching(cells: Any, pattern: str) -> Array:
    return np.asarray(cells.map(re.compile(pattern).fullmatch), bool)


def _refuse(cells: Any, wrong: Array, file: str, why: str) -> None:
    for row, column in np.argwhere(wrong)[:1]:
        place = f"Row {cells.index[row]}, column {cells.columns[column] + 1} of {file}"
        raise UsageError(f"{place} has {cells.iat[row, column][:40]!r}, {why}")


def _tidy(cell: str) -> str:
    cell = cell.strip().replace("\N{MINUS SIGN}", "-")
    grouped = _GROUPED.fullmatch(cell)
    return cell.replace(grouped[1] or grouped[2] or grouped[3], "") if grouped else cell
