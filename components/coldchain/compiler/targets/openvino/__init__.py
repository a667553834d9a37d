"""OpenVINO: its own reader converts the graph, and it runs on the CPU at float32."""

from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from coldchain.compiler.targets import Written
from coldchain.compiler.targets.openvino.converter import halve_weights
from coldchain.compiler.targets.worker import in_worker
from coldchain.config.job import Machine
from coldchain.config.recipe import Recipe
from coldchain.runtimes.arrays import Runner
from coldchain_registry.bundle import Contract
from coldchain.runtimes.pyfunc import open_openvino

if TYPE_CHECKING:
    from coldchain.compiler.graph.model import Graph


FILE_NAME = "model.xml"
PRECISIONS = ("float16",)
TAKES_ANY_RANK = False


def write(graph: "Graph", file: Path, recipe: Recipe, machine: Machine) -> Written:
    from coldchain.compiler.targets.openvino.lowering import write_openvino

    return write_openvino(graph, file, machine)


def quantize(graph: "Graph", full: Path, file: Path, precision: str, calibration: Path, machine: Machine) -> None:
    in_worker(halve_weights, str(full.absolute()), str(file.absolute()), what="OpenVINO's converter", machine=machine)


def load(file: Path, contract: Contract, machine: Machine, threads: int = 0) -> AbstractContextManager[Runner]:
    return nullcontext(open_openvino(file, contract.model_dump(), threads))
