"""Numbers in the cells of a table, written with a decimal point or a decimal comma."""

import re
from typing import Any

import numpy as np

from coldchain_registry.errors import UsageError

_NUMBER = r"(?i)[-+]?(?:(?:[0-9]+[.,]?[0-9]*|[.,][0-9]+)(?:e[-+]?[0-9]+)?|nan|inf|infinity)"
# Thousands marks that can be nothing else: 1,234.5 and 1.234,5 and 1 234.
_GROUPED = re.compile(
    r"[-+]?[1-9]\d{0,2}(?:(?:(,)\d{3})+\.\d+|(?:(\.)\d{3})+,\d+|(?:([\xa0\u202f'])\d{3})+(?:[.,]\d+)?)"
)
_MAY_BE_THOUSANDS = r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}"


def is_number(cell: str) -> bool:
    return bool(re.fullmatch(_NUMBER, _tidy(cell)))


def parsed_cells(rows: Any, columns: list[int], delimiter: str, file: str) -> Any:
    """Those columns, as text that NumPy reads. Where a mark may be a decimal or a thousands mark, this refuses."""
    cells = rows[list(dict.fromkeys(columns))].map(_tidy)

    def where(test: Any) -> Any:
        return cells.map(lambda cell: bool(test(cell))).to_numpy(bool)

    def refuse(wrong: Any, why: str) -> None:
        if wrong.any():
            row, column = np.argwhere(wrong)[0]
            place = f"Row {cells.index[row]}, column {cells.columns[column] + 1} of {file}"
            raise UsageError(f"{place} has {cells.iat[row, column][:40]!r}, {why}")

    refuse(
        ~where(re.compile(_NUMBER).fullmatch), "which is not a number. Write it like 1234.5, or nan if it is missing."
    )
    commas, points = where(lambda cell: "," in cell), where(lambda cell: "." in cell)
    unclear = where(re.compile(_MAY_BE_THOUSANDS).fullmatch)
    advice = "Write every number like 1234.5, with no thousands mark."
    if points.any():
        refuse(commas, f"and other numbers have a decimal point. {advice}")
    for marked in (commas, points) if delimiter == ";" else (commas,):
        if not (marked & ~unclear).any():
            refuse(marked, f"where the mark may stand for decimals or for thousands. {advice}")
    return cells.map(lambda cell: cell.replace(",", ".")) if commas.any() else cells


def _tidy(cell: str) -> str:
    cell = cell.strip().replace("\N{MINUS SIGN}", "-")
    grouped = _GROUPED.fullmatch(cell)
    return cell.replace(grouped[1] or grouped[2] or grouped[3], "") if grouped else cell
