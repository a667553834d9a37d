"""Commands that explain a model or an installation."""

import textwrap
from pathlib import Path
from typing import TYPE_CHECKING

from rich.filesize import decimal
from rich.text import Text

import coldchain
from coldchain.cli.app import Outcome, command
from coldchain.cli.building import RecipeName, Source
from coldchain.cli.summaries import contract_rows, rows

if TYPE_CHECKING:
    from coldchain.config.recipe import Recipe

_OPS_SHOWN = 12
_STATE_STYLES = {"ok": "green", "limited": "yellow", "absent": "dim", "broken": "bold red"}


@command("coldchain inspect saved_model/")
def inspect(source: Source, recipe: "Recipe", config: Path | None, name: RecipeName = None) -> Outcome:
    """Show what a model is, and what stands in the way of freezing it."""
    found = coldchain.inspect(source, recipe, name=name, config=config)
    pairs: list[tuple[str, object]] = [("format", found.format)]
    pairs += [("wrapper", found.wrapper)] if found.wrapper else []
    for key, signature in found.signatures.items():
        pairs.append(("signature", f"{key}: ({', '.join(signature.inputs)}) -> ({', '.join(signature.outputs)})"))
    if found.contract:
        prefix = "likely " if found.ends_guessed else ""
        pairs += [(prefix + side, text) for side, text in contract_rows(found.contract)]
    if found.parameters is not None:
        pairs.append(("weights", f"{found.parameters:,} values, {decimal(found.weight_bytes or 0)}"))
    if found.memory_bytes is not None:
        pairs.append(("memory", f"about {decimal(found.memory_bytes)} to export"))
    if found.ops:
        counts = [f"{count} {op}" for op, count in list(found.ops.items())[:_OPS_SHOWN]]
        rest = ", ..." if len(found.ops) > _OPS_SHOWN else ""
        pairs.append(("ops", f"{sum(found.ops.values()):,}: {', '.join(counts)}{rest}"))
    obstacles = [
        textwrap.indent(text[0].upper() + text[1:] if text.startswith("it") else text, "  ") for text in found.obstacles
    ]
    verdict = ["In the way of freezing:", *obstacles] if obstacles else ["Nothing stands in the way of freezing it."]
    return Outcome(found, "\n".join([rows(found.source, pairs), "", *verdict]))


@command("coldchain doctor")
def doctor(config: Path | None) -> Outcome:
    """Check MLflow, the store, keys, extras and Node, and say how to mend each."""
    found = coldchain.doctor(config=config)
    width = max(len(item.subject) for item in found)
    shown = Text()
    for item in found:
        shown.append(f"{item.state:8}", _STATE_STYLES[item.state])
        first, *more = (line.strip() for line in item.detail.splitlines())
        shown.append("\n".join([f"{item.subject:{width}}  {first}", *(" " * (width + 10) + line for line in more), ""]))
    broken = [item for item in found if item.status]
    shown.append(f"\nTo mend: {', '.join(item.subject for item in broken)}." if broken else "\nNothing is broken.")
    return Outcome(found, shown, broken[0].status if broken else 0)
