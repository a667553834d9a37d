"""Commands for the first hour."""

import shlex
from pathlib import Path

import coldchain
from coldchain.cli.app import Outcome, command
from coldchain.cli.summaries import export_rows, rows


@command("coldchain demo")
def demo(config: Path | None) -> Outcome:
    """Train a digit classifier and take it through every stage."""
    result = coldchain.demo(config=config)
    export = result.export
    summary = rows(f"Published {export.uri}", [("accuracy", f"{result.accuracy:.1%} held out"), *export_rows(export)])
    commands = [
        f"coldchain pull {export.uri} -o digits-bundle",
        "coldchain verify digits-bundle",
        f"mlflow ui --backend-store-uri {shlex.quote(result.tracking_uri)}",
    ]
    return Outcome(result, "\n  ".join([f"{summary}\n\nTry next:", *commands]))


@command("coldchain init")
def init(config: Path | None) -> Outcome:
    """Create a local MLflow, store and key, unless the settings name them."""
    setup = coldchain.init(config=config)
    pairs: list[tuple[str, object]] = [
        ("MLflow", setup.tracking_uri),
        ("store", setup.store),
        ("signing key", setup.key_id[:16]),
        ("trusted keys", setup.trusted_keys),
    ]
    return Outcome(setup, rows("Coldchain is ready", pairs))
