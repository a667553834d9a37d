"""LiteRT: written by TensorFlow's converter with builtin ops only, and run in `ai-edge-litert`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from coldchain.compiler.targets import Written
from coldchain.config.job import Machine
from coldchain.config.recipe import Recipe
from coldchain.runtimes.arrays import Runner as Runner
from coldchain.runtimes.litert import litert_tensors
from coldchain.runtimes.litert import open_litert as open_litert
from coldchain_registry.bundle import Contract, TensorSpec

if TYPE_CHECKING:
    from coldchain.compiler.graph.model import Graph


def write(graph: "Graph", file: Path, recipe: Recipe, machine: Machine) -> Written:
    from coldchain.compiler.targets.litert.writer import write_litert

    return write_litert(graph, file, machine, tf_ops=recipe.litert_tf_ops)


def quantize(graph: "Graph", full: Path, file: Path, precision: str, calibration: Path, machine: Machine) -> None:
    from coldchain.compiler.targets.litert.writer import write_litert

    write_litert(graph, file, machine, precision=precision, calibration=calibration)


def contract_of(file: Path) -> Contract:
    """What any LiteRT file takes and gives."""
    from ai_edge_litert.interpreter import Interpreter

    inputs, outputs = (
        {name: _spec(end) for name, end in ends.items()} for ends in litert_tensors(Interpreter(str(file)))
    )
    return Contract(inputs=inputs, outputs=outputs)


def _spec(end: dict[str, Any]) -> TensorSpec:
    dtype = "string" if end["dtype"] == np.bytes_ else np.dtype(end["dtype"]).name
    shape = tuple(None if size < 0 else int(size) for size in end["shape_signature"])
    return TensorSpec(tensor=end["name"], dtype=dtype, shape=shape)
