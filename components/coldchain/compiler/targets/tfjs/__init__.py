"""TF.js: a graph model that Coldchain writes itself, run in real TF.js under Node."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING

from coldchain.compiler.targets import Written
from coldchain.runtimes.tfjs import node_runner
from coldchain.config.job import Machine
from coldchain.config.recipe import Recipe
from coldchain.runtimes.arrays import Runner
from coldchain_registry.bundle import Contract

if TYPE_CHECKING:
    from coldchain.compiler.graph.model import Graph

FILE_NAME = "model.json"
PRECISIONS = ("float16",)
TAKES_ANY_RANK = True


def write(graph: "Graph", file: Path, recipe: Recipe, machine: Machine) -> Written:
    from coldchain.compiler.targets.tfjs.lowering import write_tfjs

    return write_tfjs(graph, file)


def quantize(graph: "Graph", full: Path, file: Path, precision: str, calibration: Path, machine: Machine) -> None:
    from coldchain.compiler.targets.tfjs.lowering import write_tfjs

    write_tfjs(graph, file, halve_weights=True)


def load(file: Path, contract: Contract, machine: Machine, threads: int = 0) -> AbstractContextManager[Runner]:
    return node_runner(file, contract, machine)
