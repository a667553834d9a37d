"""Commands that take a published export."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import coldchain
from coldchain.cli.app import Outcome, command
from coldchain.cli.summaries import bundle_summary

PublicKey = Annotated[Path | None, Option(metavar="PUBLIC.pem", help="Accept only this public key.")]


@command("coldchain pull models:/digits-frozen/1 -o digits-bundle")
def pull(
    model_uri: Annotated[str, Argument(help="An export: models:/NAME-frozen/VERSION or models:/NAME-frozen@ALIAS.")],
    folder: Annotated[Path, Option("-o", "--out", metavar="DIR", help="The folder to write the bundle to.")],
    config: Path | None,
    key: PublicKey = None,
) -> Outcome:
    """Download an export and verify it."""
    bundle = coldchain.pull(model_uri, folder, key=key, config=config)
    return Outcome(bundle, bundle_summary(f"Verified and wrote {folder}", bundle))


@command("coldchain verify digits-bundle --key release.pem")
def verify(
    folder: Annotated[Path, Argument(metavar="DIR", help="A bundle.")],
    config: Path | None,
    key: PublicKey = None,
    allow_unsigned: Annotated[bool, Option("--allow-unsigned", help="Accept a bundle from `freeze`.")] = False,
) -> Outcome:
    """Check a bundle's signature and digests, offline."""
    bundle = coldchain.verify(folder, key=key, allow_unsigned=allow_unsigned, config=config)
    state = "is as it was signed" if bundle.signed_by else "is unsigned; its model files are the ones that were checked"
    return Outcome(bundle, bundle_summary(f"{folder} {state}", bundle))
