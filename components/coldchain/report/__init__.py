"""report.html: one self-contained page about a bundle."""

from pathlib import Path

import jinja2

from coldchain_registry.bundle import REPORT_FILE, Checks, Contract, Manifest


def write_report(bundle: Path) -> None:
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__, "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    page = pages.get_template("report.html.j2").render(
        manifest=Manifest.read(bundle), contract=Contract.read(bundle), checks=Checks.read(bundle)
    )
    (bundle / REPORT_FILE).write_text(page, encoding="utf-8")
