"""Flags that say which part of a source to freeze, and how to open it."""

from pathlib import Path
from typing import Annotated

from typer import Option


def flags(
    signature: Annotated[str | None, Option(metavar="KEY", help="Signature of a SavedModel or Hub module.")] = None,
    tags: Annotated[list[str] | None, Option("--tag", metavar="TAG", help="Tag of its meta graph. Repeatable.")] = None,
    inputs: Annotated[
        list[str] | None, Option("--input", metavar="[NAME=]TENSOR", help="Start the graph here. Repeatable.")
    ] = None,
    outputs: Annotated[
        list[str] | None, Option("--output", metavar="[NAME=]TENSOR", help="End the graph here. Repeatable.")
    ] = None,
    pins: Annotated[
        list[str] | None, Option("--pin", metavar="TENSOR=VALUE", help="Make a tensor constant. Repeatable.")
    ] = None,
    custom_objects: Annotated[Path | None, Option(help="A Python file with a CUSTOM_OBJECTS dict.")] = None,
    trust_source: Annotated[bool, Option("--trust-source", help="Allow code stored in the model to run.")] = False,
    unwrap: Annotated[
        str | None, Option(metavar="ARTIFACT", help="Of an MLflow wrapper, export this network without the code.")
    ] = None,
    explicit_state: Annotated[bool, Option("--explicit-state", help="Turn state into inputs and outputs.")] = False,
    no_optimize: Annotated[bool, Option("--no-optimize", help="Freeze only.")] = False,
) -> None: ...
