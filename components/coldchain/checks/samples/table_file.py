"""A CSV file as a grid of text, however a spreadsheet saved it."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from coldchain_registry.errors import UsageError

MAX_BYTES = 128 << 20
HEAD_ROWS = 40


def read_table(path: Path) -> tuple[Any, str]:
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
        widths = Counter(map(len, islice(_rows(text, delimiter), HEAD_ROWS)))
        most = max((count for width, count in widths.items() if width > 1), default=0)
        return most if 2 * most >= widths[1] else 0  # a lone column of text may hold any of them here and there

    best = max("\t;|,", key=agreement)
    return best if agreement(best) >= min(2, len(text.strip().splitlines())) else ","
