"""One module for each format: it writes a frozen graph in that format, and runs it in the format's own runtime.

Only graphdef imports TensorFlow in order to load a file.
"""

import importlib
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, cast

from coldchain.arrays import Runner
from coldchain.requirements import missing
from coldchain_registry.bundle import Contract
from coldchain_registry.errors import MissingExtra, UsageError

if TYPE_CHECKING:
    from coldchain.graph.model import Graph
    from coldchain.job import Machine
    from coldchain.recipe import Recipe

__all__ = ["Quantizing", "Target", "find_quantizing", "find_target", "missing", "require_usable"]


class Target(Protocol):
    FILE_NAME: str

    def write(self, graph: "Graph", file: Path, recipe: "Recipe", machine: "Machine") -> list[str]:
        """Write `graph`, leaving it unchanged, or raise `Refused`. Returns notes on where the contract is not kept."""

    def load(
        self, file: Path, contract: Contract, machine: "Machine", threads: int = 0
    ) -> AbstractContextManager[Runner]:
        """Load a written file. Zero threads leaves the number to the runtime."""


class Quantizing(Target, Protocol):
    """Every target but graphdef."""

    PRECISIONS: tuple[str, ...]
    TAKES_ANY_RANK: bool

    def quantize(
        self, graph: "Graph", full: Path, file: Path, precision: str, calibration: Path, machine: "Machine"
    ) -> None:
        """Write at one of `PRECISIONS` what `write` made of `graph` in `full`. `calibration` is a file of probes."""


def find_target(name: str) -> Target:
    return cast(Target, importlib.import_module(f"{__name__}.{name}"))


def find_quantizing(name: str) -> Quantizing:
    return cast(Quantizing, find_target(name))


def require_usable(recipe: "Recipe") -> None:
    """Refuse, before any slow work, a recipe whose targets are not installed or come in none of its precisions."""
    for name in recipe.wanted_targets():
        if name in recipe.targets and (reason := missing(name)):
            raise MissingExtra(reason)
    for precision in recipe.precisions:
        if not any(precision in find_quantizing(name).PRECISIONS for name in recipe.wanted_targets()):
            raise UsageError(f"None of the targets comes in {precision}. Add --target onnx or --target litert.")
