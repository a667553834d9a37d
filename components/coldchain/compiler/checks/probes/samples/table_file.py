"""A CSV file as rows of text, however a spreadsheet saved it. Rows are read as they are needed."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, compress, islice
from pathlib import Path
from typing import TextIO

from coldchain_registry.errors import UsageError

HEAD_ROWS = 40
MAX_LINE_LENGTH = 32 << 20
_END = "\N{SYMBOL FOR END OF TEXT}"  # a last row of our own, which an open quote swallows

Row = dict[int, str]
"""The cells that are not empty, by column number. Empty ones cost nothing, however many a spreadsheet wrote."""
Table = dict[int, Row]
"""The rows that are not blank, by their numbers from 1."""
Rows = Iterator[tuple[int, list[str]]]
"""The rows that are not blank, each with its number from 1."""


@contextmanager
def open_table(path: Path) -> Iterator[tuple[Table, Rows, str]]:
    """The first rows, in which to look for the header; all rows, those included; and the delimiter."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            lines = _lines(file, path.name)
            first = list(islice(lines, 2 * HEAD_ROWS))
            if declared := re.fullmatch(r'"?sep=([^" ])"?\n', "".join(first[:1])):  # as Excel reads it
                first[0] = "\n"
            delimiter = declared[1] if declared else _delimiter("".join(first))
            rows = _numbered(_rows(chain(first, lines, [_END]), delimiter), path.name)
            head = list(islice(rows, 2 * HEAD_ROWS))
            if not head:
                raise UsageError(f"{path.name} is empty.")
            table = {number: dict(compress(enumerate(cells), cells)) for number, cells in head}
            yield table, chain(head, rows), delimiter
    except UnicodeError as error:
        raise UsageError(f"{path.name} is not UTF-8 text. Save it as CSV in UTF-8.") from error
    except OSError as error:
        raise UsageError(f"Cannot read {path.name}: {error.strerror}.") from error


def filled(row: Row) -> Row:
    """The cells that hold more than spaces, stripped."""
    return {column: text for column, cell in row.items() if (text := cell.strip())}


def _lines(file: TextIO, name: str) -> Iterator[str]:
    while line := file.readline(MAX_LINE_LENGTH):
        if len(line) == MAX_LINE_LENGTH:
            raise UsageError(f"{name} has a line over the limit of {MAX_LINE_LENGTH:,} characters. Pass an .npz file.")
        yield line


def _rows(lines: Iterable[str], delimiter: str) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def _numbered(rows: Iterator[list[str]], name: str) -> Rows:
    number = 0
    try:
        for number, cells in enumerate(rows, start=1):
            if cells and cells[-1].endswith(_END):
                if cells != [_END] or next(rows, None) is not None:
                    raise UsageError(f"Cannot read {name}: a quote in row {number} is never closed.")
            elif "".join(cells).strip():
                yield number, cells
    except csv.Error as error:
        raise UsageError(f"Cannot read row {number + 1} of {name}: {error}. Is a quote never closed?") from error


def _delimiter(text: str) -> str:
    """The delimiter that cuts most of the first rows into equally many cells. A comma may be a decimal mark."""

    def agreement(delimiter: str) -> int:
        try:
            widths = Counter(map(len, islice(_rows(io.StringIO(text), delimiter), HEAD_ROWS)))
        except csv.Error:  # it leaves a long row as one huge cell
            return 0
        most = max((count for width, count in widths.items() if width > 1), default=0)
        return most if 2 * most >= widths[1] else 0  # a single column of text may hold any of them here and there

    best = max("\t;|,", key=agreement)
    return best if agreement(best) >= min(2, len(text.strip().splitlines())) else ","
