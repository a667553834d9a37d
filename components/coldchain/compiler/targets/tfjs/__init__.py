"""TF.js: a graph model that Coldchain writes itself, run in real TF.js under Node."""

from pathlib import Path
from typing import TYPE_CHECKING

from coldchain.compiler.targets import Written
from coldchain.config.job import Machine
from coldchain.config.recipe import Recipe
from coldchain.runtimes.arrays import Runner as Runner
from coldchain.runtimes.tfjs import open_tfjs as open_tfjs
from coldchain.runtimes.tfjs.packages import tfjs_packages
from coldchain_registry.bundle import Contract as Contract

if TYPE_CHECKING:
    from coldchain.compiler.graph.model import Graph


def write(graph: "Graph", file: Path, recipe: Recipe, machine: Machine) -> Written:
    from coldchain.compiler.targets.tfjs.writer import write_tfjs

    tfjs_packages(machine)  # first, since a file that cannot be checked is of no use
    return write_tfjs(graph, file)


def quantize(graph: "Graph", full: Path, file: Path, precision: str, calibration: Path, machine: Machine) -> None:
    from coldchain.compiler.targets.tfjs.writer import write_tfjs

    write_tfjs(graph, file, halve_weights=True)
