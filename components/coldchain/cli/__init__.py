"""The command line: it parses, calls the API, and prints."""

# Each of these registers its commands.
from coldchain.cli import building, bundles, diagnosis, keys, lineage, maintenance, promoting, serving, setup  # noqa: F401
from coldchain.cli.app import app


def main() -> None:
    app(prog_name="coldchain")
