"""One module for each format: it writes a frozen graph in that format, and runs it in the format's own runtime.

Only graphdef imports TensorFlow in order to load a file.
"""

import importlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol, cast

from coldchain.config.requirements import missing
from coldchain.runtimes.arrays import Runner
from coldchain_registry.bundle import Contract, Domain, Variant
from coldchain_registry.errors import MissingExtra, UsageError
from coldchain.runtimes.pyfunc import with_domain_output, within_domain

if TYPE_CHECKING:
    from coldchain.compiler.graph.model import Graph
    from coldchain.config.job import Machine
    from coldchain.config.recipe import Recipe

__all__ = [
    "Quantizing",
    "Target",
    "Written",
    "find_quantizing",
    "find_target",
    "load_variant",
    "missing",
    "require_usable",
]


class Written(NamedTuple):
    notes: list[str]
    """Where the file does not keep the contract."""
    domain: Domain | None


class Target(Protocol):
    FILE_NAME: str

    def write(self, graph: "Graph", file: Path, recipe: "Recipe", machine: "Machine") -> Written:
        """Write `graph`, leaving it unchanged, or raise `Refused`."""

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


@contextmanager
def load_variant(
    bundle: Path, variant: Variant, contract: Contract, machine: "Machine", threads: int = 0
) -> Iterator[Runner]:
    """Load a variant in its own runtime. The runner raises `OutsideDomain` for an input that the variant declines."""
    fields = variant.model_dump()
    in_file = Contract(**with_domain_output(contract.model_dump(), fields["domain"]))
    with find_target(variant.target).load(bundle / variant.file, in_file, machine, threads) as run:
        yield within_domain(run, fields)


def require_usable(recipe: "Recipe") -> None:
    """Refuse, before any slow work, a recipe whose targets are not installed or come in none of its precisions."""
    for name in recipe.wanted_targets():
        if name in recipe.targets and (reason := missing(name)):
            raise MissingExtra(reason)
    for precision in recipe.precisions:
        if not any(precision in find_quantizing(name).PRECISIONS for name in recipe.wanted_targets()):
            raise UsageError(f"None of the targets comes in {precision}. Add --target onnx or --target litert.")
