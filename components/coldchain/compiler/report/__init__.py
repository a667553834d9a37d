"""report.html: one page about a bundle, with no script and nothing to fetch, so that it opens anywhere."""

import json
import math
from datetime import UTC, datetime
from functools import cache, partial
from pathlib import Path

import jinja2
from rich.filesize import decimal

from coldchain.compiler.report.search_plot import SearchPlot
from coldchain.pages import templates
from coldchain_registry.bundle import REPORT_FILE, Checks, Contract, Manifest

_SMALLEST_EXPONENT = -9
"""The error axis is logarithmic, from ten to this power up to 1."""


def write_report(bundle: Path) -> None:
    manifest, contract, checks = Manifest.read(bundle), Contract.read(bundle), Checks.read(bundle)
    page = _template().render(manifest=manifest, contract=contract, checks=checks, plot=SearchPlot(manifest))
    (bundle / REPORT_FILE).write_text(page, encoding="utf-8")


@cache
def _template() -> jinja2.Template:
    pages = templates(__name__)
    pages.filters |= {
        "on_error_axis": _on_error_axis,
        "size": decimal,
        "moment": _moment,
        "as_json": partial(json.dumps, ensure_ascii=False),
    }
    return pages.get_template("report.html.j2")


def _on_error_axis(error: float) -> float:
    """Where an error lies on the axis, in per cent."""
    exponent = math.log10(min(max(error, 10**_SMALLEST_EXPONENT), 1))
    return round(100 * (1 - exponent / _SMALLEST_EXPONENT), 1)


def _moment(milliseconds: int) -> str:
    return datetime.fromtimestamp(milliseconds / 1000, UTC).strftime("%Y-%m-%d %H:%M UTC")
