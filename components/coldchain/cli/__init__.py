"""The command line: it parses, calls the API, and prints."""

# Each of these registers its commands.
from coldchain.cli import (  # noqa: F401
    building,
    bundles,
    diagnosis,
    evaluating,
    keys,
    lineage,
    maintenance,
    promoting,
    reporting,
    serving,
    setup,
)
from coldchain.cli.app import app


def main() -> None:
    app(prog_name="coldchain")
