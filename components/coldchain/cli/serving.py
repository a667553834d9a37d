"""The command that feeds model servers."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import coldchain
from coldchain.cli.app import Outcome, command


@command("coldchain deploy models:/digits-frozen@production --to s3://serving/models --layout triton")
def deploy(
    model_uri: Annotated[str, Argument(help="An export: models:/NAME-frozen/VERSION or models:/NAME-frozen@ALIAS.")],
    to: Annotated[str, Option("--to", metavar="FOLDER_OR_S3", help="The model repository that the server polls.")],
    layout: Annotated[
        str, Option("--layout", metavar="tfserving|triton", help="Serves the savedmodel variant, or the onnx one.")
    ],
    config: Path | None,
    keep: Annotated[int | None, Option(metavar="N", help="How many versions stay.", show_default="3")] = None,
    by: Annotated[str | None, Option(metavar="NAME", help="Who, for the record.", show_default="the user")] = None,
) -> Outcome:
    """Verify an export, and write it where a model server polls for it."""
    result = coldchain.deploy(model_uri, to, layout, keep=keep, by=by, config=config)
    pruned = f"\nRemoved the old versions {', '.join(map(str, result.pruned))}" if result.pruned else ""
    return Outcome(result, result.describe() + pruned)
