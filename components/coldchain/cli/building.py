"""Commands that take a source model."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import coldchain
from coldchain.cli.app import Outcome, command
from coldchain.cli.summaries import bundle_summary, export_rows, rows

if TYPE_CHECKING:
    from coldchain.config.recipe import Recipe
    from coldchain_registry.bundle import Checks

Source = Annotated[str, Argument(help="A model's file or folder, a Hub URL, or a models:/ or runs:/ URI.")]
RecipeName = Annotated[str | None, Option("--name", metavar="NAME", help="The model whose recipe applies.")]


@command("coldchain freeze model.keras -o frozen --samples inputs.npz")
def freeze(
    source: Source,
    folder: Annotated[Path, Option("-o", "--out", metavar="DIR", help="The folder to write the bundle to.")],
    recipe: "Recipe",
    config: Path | None,
    name: RecipeName = None,
) -> Outcome:
    """Write a checked, unsigned bundle. Needs no registry."""
    bundle = coldchain.freeze(source, folder, recipe, name=name, config=config)
    return Outcome(bundle, bundle_summary(f"Wrote {folder}", bundle))


@command("coldchain compare model.keras frozen --samples inputs.npz")
def compare(
    source: Source,
    model: Annotated[Path, Argument(metavar="DIR", help="A bundle, or a single .pb, .onnx or .tflite file.")],
    recipe: "Recipe",
    config: Path | None,
    match: Annotated[
        list[str] | None,
        Option(metavar="SOURCE_NAME=FILE_NAME", help="A single file's name for an input or an output. Repeatable."),
    ] = None,
    name: RecipeName = None,
) -> Outcome:
    """Do the model files, as they are now, compute what the source does?"""
    pairs = dict(item.partition("=")[::2] for item in match or ())
    if not all(pairs.values()):
        raise coldchain.UsageError("--match takes SOURCE_NAME=FILE_NAME.")
    checks = coldchain.compare(source, model, recipe, match=pairs, name=name, config=config)
    status = coldchain.CheckFailed.exit_status if checks.verdict == "fail" else 0
    return Outcome(checks, _comparison(f"{model} against {source}: {checks.verdict}", checks), status)


@command("coldchain export models:/digits@champion")
def export(
    model_uri: Annotated[
        str,
        Argument(help="models:/NAME/VERSION, models:/NAME@ALIAS, models:/NAME/STAGE, models:/m-ID or runs:/ID/PATH."),
    ],
    recipe: "Recipe",
    config: Path | None,
    name: Annotated[
        str | None,
        Option("--name", metavar="NAME", help="Export as NAME-frozen. Needed for models:/m-ID and runs:/ID/PATH."),
    ] = None,
) -> Outcome:
    """Freeze, check, sign and register a model from MLflow."""
    exported = coldchain.export(model_uri, recipe, name=name, config=config)
    return Outcome(exported, rows(f"Published {exported.uri}", export_rows(exported)))


def _comparison(title: str, checks: "Checks") -> str:
    probes = ", ".join(f"{count} {origin}" for origin, count in checks.probes.items())
    pairs: list[tuple[str, object]] = [("probes", probes)]
    for name, check in checks.variants.items():
        pairs.append((name, check.verdict))
        for output, item in check.outputs.items():
            figures = {
                "error {:.1e} of scale": item.scaled_error,
                "at most {:.1e}": item.max_abs_error,
                "cosine {:.6f}": item.cosine,
                "top-1 agreement {:.1%}": item.top1_agreement,
                "{} tied": item.ties or None,
            }
            parts = [item.verdict, *(form.format(value) for form, value in figures.items() if value is not None)]
            pairs.append(("", f'output "{output}": {", ".join(parts)}'))
            pairs += [("", f"  {item.reason[:1].upper()}{item.reason[1:].rstrip('.')}.")] if item.reason else []
        pairs += [("", line) for line in check.diagnosis]
    return rows(title, pairs)
