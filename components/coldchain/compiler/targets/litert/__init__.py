"""LiteRT: written by TensorFlow's converter with builtin ops only, and run in `ai-edge-litert`."""

from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from coldchain.compiler.targets import Written
from coldchain.config.job import Machine
from coldchain.config.recipe import Recipe
from coldchain.runtimes.arrays import Runner
from coldchain_registry.bundle import Contract, TensorSpec
from coldchain.runtimes.pyfunc import litert_ends, open_litert

if TYPE_CHECKING:
    from coldchain.compiler.graph.model import Graph

FILE_NAME = "model.tflite"
PRECISIONS = ("float16", "int8-dynamic", "int8")
TAKES_ANY_RANK = False


def write(graph: "Graph", file: Path, recipe: Recipe, machine: Machine) -> Written:
    from coldchain.compiler.targets.litert.lowering import write_litert

    return write_litert(graph, file, machine, tf_ops=recipe.litert_tf_ops)


def quantize(graph: "Graph", full: Path, file: Path, precision: str, calibration: Path, machine: Machine) -> None:
    from coldchain.compiler.targets.litert.lowering import write_litert

    write_litert(graph, file, machine, precision=precision, calibration=calibration)


def load(file: Path, contract: Contract, machine: Machine, threads: int = 0) -> AbstractContextManager[Runner]:
    return nullcontext(open_litert(file, contract.model_dump(), threads))


def ends_of(file: Path) -> Contract:
    """What any LiteRT file takes and gives."""
    from ai_edge_litert.interpreter import Interpreter

    inputs, outputs = ({name: _spec(end) for name, end in ends.items()} for ends in litert_ends(Interpreter(str(file))))
    return Contract(inputs=inputs, outputs=outputs)


def _spec(end: dict[str, Any]) -> TensorSpec:
    dtype = "string" if end["dtype"] == np.bytes_ else np.dtype(end["dtype"]).name
    shape = tuple(None if size < 0 else int(size) for size in end["shape_signature"])
    return TensorSpec(tensor=end["name"], dtype=dtype, shape=shape)
