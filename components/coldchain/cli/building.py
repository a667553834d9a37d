"""Commands that take a source model."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import coldchain
from coldchain.cli.app import Outcome, command
from coldchain.cli.summaries import bundle_summary, export_rows, rows

if TYPE_CHECKING:
    from coldchain.recipe import Recipe

Source = Annotated[str, Argument(help="A model's file or folder, a Hub URL, or a models:/ URI.")]


@command("coldchain freeze model.keras -o frozen --samples inputs.npz")
def freeze(
    source: Source,
    folder: Annotated[Path, Option("-o", "--out", metavar="DIR", help="The folder to write the bundle to.")],
    recipe: "Recipe",
    config: Path | None,
) -> Outcome:
    """Write a checked, unsigned bundle. Needs no registry."""
    bundle = coldchain.freeze(source, folder, recipe, config=config)
    return Outcome(bundle, bundle_summary(f"Wrote {folder}", bundle))


@command("coldchain export models:/digits@champion")
def export(
    model_uri: Annotated[str, Argument(help="models:/NAME/VERSION or models:/NAME@ALIAS.")],
    recipe: "Recipe",
    config: Path | None,
) -> Outcome:
    """Freeze, check, sign and register a model from MLflow."""
    exported = coldchain.export(model_uri, recipe, config=config)
    return Outcome(exported, rows(f"Published {exported.uri}", export_rows(exported)))
