"""HTML pages with no script and nothing to fetch, so that they open anywhere and print. Users' text stays text."""

from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from coldchain_registry.errors import UsageError
from coldchain_registry.shortages import raise_if_shortage


@cache
def templates(package: str = __name__) -> jinja2.Environment:
    """The templates of a package, and ours, which they may include."""
    pages = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(name, ".") for name in (package, __name__)]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters["figure"] = _figure
    return pages


def require_writable(file: str | Path) -> Path:
    """Refuse, before any slow work, a page that has nowhere to go or that would replace something else."""
    path = Path(file).expanduser()
    if path.is_dir():
        raise UsageError(f"{path} is a folder. Name a file for the page, such as {path / 'page.html'}.")
    if path.is_file() and path.stat().st_size and path.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"{path} exists and is not a page. Name a file that ends in .html.")
    return path


def write_page(file: Path, template: str, **values: Any) -> None:
    page = templates().get_template(template).render(**values)
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(page, encoding="utf-8", errors="backslashreplace")
    except OSError as error:
        raise_if_shortage(error, file)
        raise UsageError(f"Cannot write {file}: {error.strerror}.") from error


def _figure(value: float | None) -> str:
    if value is None:
        return ""
    if value == 0 or 0.01 <= abs(value) < 1000:
        return f"{value:.3g}"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.1e}".replace("e-0", "e-")
