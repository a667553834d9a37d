"""Flags that say what to check on, and how strictly."""

from pathlib import Path
from typing import Annotated

from typer import Option


def flags(
    samples: Annotated[Path | None, Option(help="Real inputs: .npz, .npy, .csv or a folder of images.")] = None,
) -> None: ...
