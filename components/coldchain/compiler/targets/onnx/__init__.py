"""ONNX: written through tf2onnx, and run in ONNX Runtime."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from coldchain.compiler.targets import Written
from coldchain.compiler.targets.worker import in_worker
from coldchain.config.job import Machine
from coldchain.config.recipe import Recipe
from coldchain.runtimes.arrays import Runner as Runner
from coldchain.runtimes.onnx import import_onnxruntime
from coldchain.runtimes.onnx import open_onnx as open_onnx
from coldchain_registry.bundle import Contract, TensorSpec

if TYPE_CHECKING:
    from coldchain.compiler.graph.model import Graph


def write(graph: "Graph", file: Path, recipe: Recipe, machine: Machine) -> Written:
    from coldchain.compiler.targets.onnx.writer import write_onnx

    return write_onnx(graph, file, machine)


def quantize(graph: "Graph", full: Path, file: Path, precision: str, calibration: Path, machine: Machine) -> None:
    from coldchain.compiler.targets.onnx.quantizer import quantize_file

    paths = [str(path.absolute()) for path in (full, file, calibration)]
    in_worker(quantize_file, *paths, precision, graph.contract.model_dump(), what="ONNX's quantizer", machine=machine)


def contract_of(file: Path) -> Contract:
    """What any ONNX file takes and gives."""
    session = import_onnxruntime().InferenceSession(str(file), providers=["CPUExecutionProvider"])
    inputs, outputs = ({end.name: _spec(end) for end in ends} for ends in (session.get_inputs(), session.get_outputs()))
    return Contract(inputs=inputs, outputs=outputs)


def _spec(end: Any) -> TensorSpec:
    dtype = end.type.removeprefix("tensor(").removesuffix(")")
    shape = tuple(size if isinstance(size, int) else None for size in end.shape)
    return TensorSpec(tensor=end.name, dtype={"float": "float32", "double": "float64"}.get(dtype, dtype), shape=shape)
