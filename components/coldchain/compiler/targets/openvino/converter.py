"""The worker's side of writing OpenVINO's format. It needs no TensorFlow."""

import re
from pathlib import Path
from typing import Any

from coldchain.compiler.targets import Failure, failure
from coldchain.runtimes.openvino import import_openvino, open_openvino
from coldchain_registry.bundle import Contract

_BLAMED = re.compile(r"(?:No conversion rule found for operations:|Conversion is failed for:) ([\w, ]+)")


def convert_graph(graph_file: Path, contract: Contract, file: Path) -> Failure | None:
    openvino = import_openvino()
    try:
        model = _converted(openvino, graph_file, contract)
        openvino.save_model(model, file, compress_to_fp16=False)
        open_openvino(file, contract.model_dump(), {"threads": 1})
    except Exception as error:  # OpenVINO raises all kinds
        return failure(error, re.findall(r"\w+", " ".join(_BLAMED.findall(str(error)))))
    return None


def _converted(openvino: Any, graph_file: Path, contract: Contract) -> Any:
    """OpenVINO's reader reorders inputs and outputs, gives them several names, and drops unread inputs."""
    read = openvino.Core().read_model(graph_file)
    parameters, results = (
        {name: port.get_node() for port in ports for name in port.get_names()} for ports in (read.inputs, read.outputs)
    )
    inputs = [
        parameters.get(spec.tensor) or openvino.opset13.parameter([size or -1 for size in spec.shape or ()], spec.dtype)
        for spec in contract.inputs.values()
    ]
    outputs = [results[spec.tensor] for spec in contract.outputs.values()]
    for node in read.get_ops():
        for port in node.outputs():
            port.get_tensor().set_names(set())
    for name, node in zip([*contract.inputs, *contract.outputs], [*inputs, *outputs], strict=True):
        node.output(0).get_tensor().add_names({name})
    return openvino.Model(outputs, inputs, "model")


def halve_weights(full: Path, file: Path) -> None:
    openvino = import_openvino()
    openvino.save_model(openvino.Core().read_model(full), file, compress_to_fp16=True)
