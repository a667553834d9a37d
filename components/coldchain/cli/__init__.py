"""The command line: it parses, calls the API, and prints."""

import atexit
import gc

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
    atexit.register(gc.freeze)  # or Python spends a second on searching TensorFlow for cycles as it ends
    app(prog_name="coldchain")
