"""A CSV file as a grid of text, however a spreadsheet saved it."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import compress, islice
from pathlib import Path

from coldchain_registry.errors import UsageError

MAX_BYTES = 128 << 20
HEAD_ROWS = 40
_END = "\N{SYMBOL FOR END OF TEXT}"  # a last row of our own, which an open quote swallows

Row = dict[int, str]
"""The cells that are not empty, by column number. Empty ones cost nothing, however many a spreadsheet wrote."""
Table = dict[int, Row]
"""The rows that are not blank, by their numbers from 1."""


def read_table(path: Path) -> tuple[Table, str]:
    """Every cell as text, and the delimiter."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise UsageError(f"{path.name} is larger than the limit of {MAX_BYTES >> 20} MiB. Pass an .npz file.")
        text = path.read_text(encoding="utf-8-sig")
        if declared := re.match(r'"?sep=(.)"?\n', text):  # as Excel reads it
            text = text[declared.end() - 1 :]
        delimiter = declared[1] if declared else _delimiter(text)
        rows = enumerate(_rows(f"{text}\n{_END}", delimiter), start=1)
        table = {number: dict(compress(enumerate(cells), cells)) for number, cells in rows if "".join(cells).strip()}
    except UnicodeError as error:
        raise UsageError(f"{path.name} is not UTF-8 text. Save it as CSV in UTF-8.") from error
    except (OSError, ValueError, csv.Error) as error:
        raise UsageError(f"Cannot read the samples {path.name}: {error}") from error
    number, last = table.popitem()
    if last != {0: _END}:
        raise UsageError(f"Cannot read the samples {path.name}: a quote in row {number} is never closed.")
    return table, delimiter


def filled(row: Row) -> Row:
    """The cells that hold more than spaces, stripped."""
    return {column: text for column, cell in row.items() if (text := cell.strip())}


def _rows(text: str, delimiter: str) -> Iterator[list[str]]:
    return csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)


def _delimiter(text: str) -> str:
    """The delimiter that cuts most of the first rows into equally many cells. A comma may be a decimal mark."""

    def agreement(delimiter: str) -> int:
        try:
            widths = Counter(map(len, islice(_rows(text, delimiter), HEAD_ROWS)))
        except csv.Error:  # it leaves a long row as one huge cell
            return 0
        most = max((count for width, count in widths.items() if width > 1), default=0)
        return most if 2 * most >= widths[1] else 0  # a single column of text may hold any of them here and there

    best = max("\t;|,", key=agreement)
    return best if agreement(best) >= min(2, len(text.strip().splitlines())) else ","
