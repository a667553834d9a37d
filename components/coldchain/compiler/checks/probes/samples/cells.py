"""Flags and numbers in the cells of a table. A number may have a decimal point or a decimal comma."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from coldchain.runtimes.arrays import Array
from coldchain_registry.errors import UsageError

Place = Callable[[int], str]
"""Says where a cell is, given its position among those that were passed."""

FLAGS = dict.fromkeys(("true", "yes", "1", "1.0"), True) | dict.fromkeys(("false", "no", "0", "0.0"), False)
_NUMBER = r"(?i)[-+]?(?:(?:[0-9]+[.,]?[0-9]*|[.,][0-9]+)(?:e[-+]?[0-9]+)?|nan|inf|infinity)"
# Thousands marks that can be nothing else: 1,234.5 and 1.234,5 and 1 234.
_GROUPED = re.compile(
    r"[-+]?[1-9]\d{0,2}(?:(?:(,)\d{3})+\.\d+|(?:(\.)\d{3})+,\d+|(?:([\xa0\u202f'])\d{3})+(?:[.,]\d+)?)"
)
_MAY_BE_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_PLAIN = re.compile(r"[-+0-9eE.,]*")
_ADVICE = "Write every number like 1234.5, with no thousands mark."


def is_number(cell: str) -> bool:
    return bool(re.fullmatch(_NUMBER, _tidy(cell)))


class NumberReader:
    """Reads one file's numbers, some at a time. Only `finish` can tell that their marks were decimal marks."""

    def __init__(self, delimiter: str) -> None:
        self._first: dict[str, str] = {}  # for each mark, where it was first seen
        self._decimal = set() if delimiter == ";" else {"."}

    def read(self, cells: Sequence[str], place: Place, *, whole: bool = False) -> Array:
        """With `whole`, integers do not go through floats, which would round a 64-bit id."""
        text = "".join(cells)
        if not _PLAIN.fullmatch(text) or ("," in text and "." in text):
            cells = [_tidy(cell) for cell in cells]
            _require_numbers(cells, place)
            text = "".join(cells)
        pointed = [cell.replace(",", ".") for cell in cells] if "," in text else cells
        try:
            values = np.fromiter(map(float, pointed), np.float64, len(cells))
        except ValueError:
            _require_numbers(cells, place)
            raise
        for mark in ".,":
            if mark in text:
                self._note(mark, cells, place)
        with suppress(ValueError, OverflowError):
            return np.fromiter(map(int, cells), np.int64, len(cells)) if whole else values
        return values

    def finish(self) -> None:
        for mark in self._first.keys() - self._decimal:
            raise UsageError(f"{self._first[mark]}, where the mark may stand for decimals or for thousands. {_ADVICE}")

    def _note(self, mark: str, cells: Sequence[str], place: Place) -> None:
        if mark not in self._first:
            self._first[mark] = next(_shown(cells, at, place) for at, cell in enumerate(cells) if mark in cell)
        if len(self._first) > 1:
            raise UsageError(f"{self._first[',']}, and other numbers have a decimal point. {_ADVICE}")
        if mark not in self._decimal and any(mark in cell and not _MAY_BE_THOUSANDS.fullmatch(cell) for cell in cells):
            self._decimal.add(mark)


def read_flags(cells: Sequence[str], place: Place) -> Array:
    flags = [FLAGS.get(cell.strip().lower()) for cell in cells]
    if None in flags:
        raise UsageError(f"{_shown(cells, flags.index(None), place)}, which is not true or false.")
    return np.array(flags, bool)


def _require_numbers(cells: Sequence[str], place: Place) -> None:
    for at, matched in enumerate(map(re.compile(_NUMBER).fullmatch, cells)):
        if not matched:
            why = "which is not a number. Write it like 1234.5, or nan if it is missing."
            raise UsageError(f"{_shown(cells, at, place)}, {why}")


def _shown(cells: Sequence[str], at: int, place: Place) -> str:
    return f"{place(at)} has {cells[at][:40]!r}"


def _tidy(cell: str) -> str:
    cell = cell.strip().replace("\N{MINUS SIGN}", "-")
    grouped = _GROUPED.fullmatch(cell)
    return cell.replace(grouped[1] or grouped[2] or grouped[3], "") if grouped else cell
