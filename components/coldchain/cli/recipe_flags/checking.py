"""Flags that say what to check on, and how strictly."""

from pathlib import Path
from typing import Annotated

from typer import Option


def flags(
    samples: Annotated[Path | None, Option(help="Real inputs: .npz, .npy, .csv or a folder of images.")] = None,
    pixel_range: Annotated[
        str | None, Option(metavar="LOW,HIGH", help="Black and white, when sample images feed a float input.")
    ] = None,
    publish_samples: Annotated[bool, Option("--publish-samples", help="Put the samples into the bundle.")] = False,
    tolerances: Annotated[
        list[str] | None,
        Option("--tolerance", metavar="[OUTPUT=]NUMBER", help="Error allowed, as a share of the scale. Repeatable."),
    ] = None,
) -> None: ...
