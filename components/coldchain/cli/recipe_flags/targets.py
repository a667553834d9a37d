"""Flags that say which variants to write."""

from typing import Annotated

from typer import Option


def flags(
    targets: Annotated[
        list[str] | None, Option("--target", metavar="NAME", help="A format to write. Repeatable.")
    ] = None,
) -> None: ...
