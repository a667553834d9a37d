"""OpenVINO: its own reader converts the graph, and it runs on the CPU at float32."""

from pathlib import Path
from typing import TYPE_CHECKING

from coldchain.compiler.targets import Written
from coldchain.compiler.targets.openvino.converter import halve_weights
from coldchain.compiler.targets.worker import in_worker
from coldchain.config.job import Machine
from coldchain.config.recipe import Recipe
from coldchain.runtimes.arrays import Runner as Runner
from coldchain.runtimes.openvino import open_openvino as open_openvino
from coldchain_registry.bundle import Contract as Contract

if TYPE_CHECKING:
    from coldchain.compiler.graph.model import Graph


def write(graph: "Graph", file: Path, recipe: Recipe, machine: Machine) -> Written:
    from coldchain.compiler.targets.openvino.writer import write_openvino

    return write_openvino(graph, file, machine)


def quantize(graph: "Graph", full: Path, file: Path, precision: str, calibration: Path, machine: Machine) -> None:
    in_worker(halve_weights, str(full.absolute()), str(file.absolute()), what="OpenVINO's converter", machine=machine)
