"""One folder for each format, which lowers a frozen graph and writes it. `config/targets.py` lists them.

A writer's `write(graph, file, recipe, machine)` returns `Written` and leaves the graph unchanged, or raises `Refused`.
Its `quantize(graph, full, file, precision, calibration, machine)` writes at a lower precision what is in `full`.
"""

from typing import NamedTuple

from coldchain_registry.bundle import Domain


class Written(NamedTuple):
    notes: list[str]
    """Where the file does not keep the contract."""
    domain: Domain | None
