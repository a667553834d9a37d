"""Commands that explain a model or an installation."""

import textwrap
from pathlib import Path
from typing import TYPE_CHECKING

from rich.filesize import decimal

import coldchain
from coldchain.cli.app import Outcome, command
from coldchain.cli.building import Source
from coldchain.cli.summaries import contract_rows, rows

if TYPE_CHECKING:
    from coldchain.recipe import Recipe

_OPS_SHOWN = 12


@command("coldchain inspect saved_model/")
def inspect(source: Source, recipe: "Recipe", config: Path | None) -> Outcome:
    """Show what a model is, and what stands in the way of freezing it."""
    found = coldchain.inspect(source, recipe, config=config)
    pairs: list[tuple[str, object]] = [("format", found.format)]
    for name, signature in found.signatures.items():
        pairs.append(("signature", f"{name}: ({', '.join(signature.inputs)}) -> ({', '.join(signature.outputs)})"))
    if found.contract:
        prefix = "likely " if found.ends_guessed else ""
        pairs += [(prefix + side, text) for side, text in contract_rows(found.contract)]
    if found.parameters is not None:
        pairs.append(("weights", f"{found.parameters:,} values, {decimal(found.weight_bytes or 0)}"))
    if found.ops:
        counts = [f"{count} {op}" for op, count in list(found.ops.items())[:_OPS_SHOWN]]
        rest = ", ..." if len(found.ops) > _OPS_SHOWN else ""
        pairs.append(("ops", f"{sum(found.ops.values()):,}: {', '.join(counts)}{rest}"))
    obstacles = [
        textwrap.indent(text[0].upper() + text[1:] if text.startswith("it") else text, "  ") for text in found.obstacles
    ]
    verdict = ["In the way of freezing:", *obstacles] if obstacles else ["Nothing stands in the way of freezing it."]
    return Outcome(found, "\n".join([rows(found.source, pairs), "", *verdict]))
