"""The command line: it parses, calls the API, and prints."""

from coldchain.cli import building, custody, diagnosis, setup  # noqa: F401 - each registers its commands
from coldchain.cli.app import app


def main() -> None:
    app(prog_name="coldchain")
