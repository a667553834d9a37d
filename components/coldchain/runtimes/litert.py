"""LiteRT, run in `ai-edge-litert`."""

import importlib
import threading
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from coldchain.runtimes.arrays import Arrays, Json, Runner, keeping_types


def open_litert(file: Path, contract: Json, options: Json) -> AbstractContextManager[Runner]:
    interpreter = importlib.import_module("ai_edge_litert.interpreter").Interpreter(
        str(file), num_threads=options.get("threads") or None
    )
    inputs, outputs = litert_tensors(interpreter)
    shapes: dict[str, tuple[int, ...]] | None = None
    lock = threading.Lock()

    def result(name: str) -> Any:
        try:
            return interpreter.get_tensor(outputs[name]["index"])
        except ValueError:  # its Python interface cannot hand over an empty tensor
            details = litert_tensors(interpreter)[1][name]
            if details["shape"].all():
                raise
            return np.empty(details["shape"], details["dtype"])

    def run(feed: Arrays) -> Arrays:
        nonlocal shapes
        with lock:
            if (wanted := {name: value.shape for name, value in feed.items()}) != shapes:
                shapes = None
                for name, shape in wanted.items():
                    interpreter.resize_tensor_input(inputs[name]["index"], shape)
                interpreter.allocate_tensors()
                shapes = wanted
            for name, value in feed.items():
                interpreter.set_tensor(inputs[name]["index"], value)
            interpreter.invoke()
            return {name: result(name) for name in contract["outputs"]}

    return nullcontext(keeping_types(run, contract))


def litert_tensors(interpreter: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """The details of each input and output, under the keys of the model's signature if it has exactly one."""
    if len(interpreter.get_signature_list()) == 1:
        signature = interpreter.get_signature_runner()
        return signature.get_input_details(), signature.get_output_details()
    inputs, outputs = interpreter.get_input_details(), interpreter.get_output_details()
    return {item["name"]: item for item in inputs}, {item["name"]: item for item in outputs}
