"""What an ONNX or LiteRT file takes and gives, whichever tool wrote it."""

from pathlib import Path
from typing import Any

import numpy as np

from coldchain.runtimes.litert import litert_tensors
from coldchain.runtimes.onnx import import_onnxruntime
from coldchain_registry.bundle import Contract, TensorSpec


def contract_of(target: str, file: Path) -> Contract:
    if target == "onnx":
        session = import_onnxruntime().InferenceSession(str(file), providers=["CPUExecutionProvider"])
        sides = [
            {item.name: _onnx_spec(item) for item in side} for side in (session.get_inputs(), session.get_outputs())
        ]
    else:
        from ai_edge_litert.interpreter import Interpreter

        sides = [{name: _litert_spec(side[name]) for name in side} for side in litert_tensors(Interpreter(str(file)))]
    return Contract(inputs=sides[0], outputs=sides[1])


def _onnx_spec(item: Any) -> TensorSpec:
    dtype = item.type.removeprefix("tensor(").removesuffix(")")
    shape = tuple(size if isinstance(size, int) else None for size in item.shape)
    return TensorSpec(tensor=item.name, dtype={"float": "float32", "double": "float64"}.get(dtype, dtype), shape=shape)


def _litert_spec(details: dict[str, Any]) -> TensorSpec:
    dtype = "string" if details["dtype"] == np.bytes_ else np.dtype(details["dtype"]).name
    shape = tuple(None if size < 0 else int(size) for size in details["shape_signature"])
    return TensorSpec(tensor=details["name"], dtype=dtype, shape=shape)
