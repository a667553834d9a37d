"""What every command shares: `--json`, `--config`, `--verbose`, the recipe flags and the exit statuses."""

import inspect
import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.text import Text

from coldchain.cli.recipe_flags import RECIPE_FLAGS, recipe_from_flags
from coldchain.cli.terminal import working
from coldchain_registry.errors import ColdchainError

INTERRUPTED = 130

app = typer.Typer(
    help="Freeze a TensorFlow model, prove that it computes what its source does, and publish it signed.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _print_version(wanted: bool) -> None:
    if wanted:
        from coldchain.isolation.interpreters import coldchain_version

        typer.echo(f"coldchain {coldchain_version()}")
        raise typer.Exit


@app.callback()
def _program_flags(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None: ...


@dataclass(frozen=True)
class Outcome:
    """A command's result: `data` for `--json`, and `shown` for people. A string is never read as markup."""

    data: Any
    shown: str | Text
    status: int = 0


def _common_flags(
    config: Annotated[Path | None, typer.Option(help="Settings and recipes.", show_default="./coldchain.toml")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON document.")] = False,
    verbose: Annotated[bool, typer.Option("--verbose", help="Show what TensorFlow and MLflow log.")] = False,
) -> None: ...


def command(
    example: str, *, group: typer.Typer = app, name: str | None = None
) -> Callable[[Callable[..., Outcome]], Callable[..., None]]:
    """Register a command. Its parameter `config` gets `--config`, and one called `recipe` gets the recipe flags."""

    def register(function: Callable[..., Outcome]) -> Callable[..., None]:
        own = inspect.signature(function).parameters
        recipe_flags = RECIPE_FLAGS if "recipe" in own else {}

        @wraps(function)
        def run(as_json: bool, verbose: bool, **arguments: Any) -> None:
            flags = {name: arguments.pop(name) for name in recipe_flags}
            try:
                with working(verbose):
                    outcome = function(**arguments, **({"recipe": recipe_from_flags(flags)} if flags else {}))
            except ColdchainError as error:
                typer.secho(str(error), fg="red", err=True)
                if as_json:
                    summary = {"error": str(error), "kind": type(error).__name__, "status": error.exit_status}
                    _print_json(summary | error.details())
                raise typer.Exit(error.exit_status) from error
            except KeyboardInterrupt:
                typer.echo("Stopped. It is safe to run the command again.", err=True)
                raise typer.Exit(INTERRUPTED) from None
            _show(outcome, as_json)
            raise typer.Exit(outcome.status)

        parameters = [item for name, item in own.items() if name not in ("recipe", "config")]
        parameters += [*recipe_flags.values(), *inspect.signature(_common_flags).parameters.values()]
        run.__signature__ = inspect.Signature([item.replace(kind=item.KEYWORD_ONLY) for item in parameters])  # type: ignore[attr-defined]
        run.__annotations__ = {item.name: item.annotation for item in parameters}
        return group.command(name, short_help=function.__doc__, epilog=f"\b\nExample:\n  {example}")(run)

    return register


def _show(outcome: Outcome, as_json: bool) -> None:
    if as_json:
        _print_json(outcome.data)
    else:
        Console(markup=False, emoji=False, highlight=False).print(outcome.shown, soft_wrap=True)


def _print_json(data: Any) -> None:
    from pydantic_core import to_jsonable_python

    typer.echo(json.dumps(to_jsonable_python(data, inf_nan_mode="null"), indent=2))
