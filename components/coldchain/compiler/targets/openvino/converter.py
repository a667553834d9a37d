"""The worker's side of writing OpenVINO's format. It needs no TensorFlow."""

import re
from pathlib import Path
from typing import Any

from coldchain.compiler.graph.weights import mapped
from coldchain.compiler.targets import Failure, Lowered, failure
from coldchain.runtimes.openvino import import_openvino, open_openvino
from coldchain_registry.bundle import TensorSpec

TEXT_PARTS = ("begins", "ends", "symbols")
"""What OpenVINO takes a tensor of strings apart into: where each starts and ends among the bytes, and those."""

_BLAMED = re.compile(r"(?:No conversion rule found for operations:|Conversion is failed for:) ([\w, ]+)")


def convert_graph(lowered: Lowered, file: Path, inputs: dict[str, TensorSpec]) -> Failure | None:
    """`inputs` are those of the file. The graph has them too, or the parts of those that are text."""
    openvino = import_openvino()
    try:
        openvino.save_model(_converted(openvino, lowered, inputs), file, compress_to_fp16=False)
        open_openvino(file, lowered.contract.model_copy(update={"inputs": inputs}).model_dump(), {"threads": 1})
    except Exception as error:  # OpenVINO raises all kinds
        return failure(error, re.findall(r"\w+", " ".join(_BLAMED.findall(str(error)))))
    return None


def _converted(openvino: Any, lowered: Lowered, wanted: dict[str, TensorSpec]) -> Any:
    """OpenVINO's reader reorders inputs and outputs, gives them several names, and drops unread inputs."""
    contract, read = lowered.contract, openvino.Core().read_model(lowered.file)
    parameters, results = (
        {name: port.get_node() for port in ports for name in port.get_names()} for ports in (read.inputs, read.outputs)
    )
    for name, value in mapped(lowered.weights, "c").items():  # it shares no memory that is read-only
        if parameter := parameters.get(f"{name}:0"):
            constant = openvino.op.Constant(value, shared_memory=True)
            constant.friendly_name = name
            parameter.output(0).replace(constant.output(0))
    inputs = []
    for name, spec in wanted.items():
        dtype = openvino.Type.string if spec.dtype == "string" else spec.dtype
        known = parameters.get(spec.tensor) if name in contract.inputs else None
        inputs.append(known or openvino.opset13.parameter([size or -1 for size in spec.shape or ()], dtype))
        if name not in contract.inputs:
            for part, port in zip(TEXT_PARTS, openvino.opset15.string_tensor_unpack(inputs[-1]).outputs(), strict=True):
                if parameter := parameters.get(contract.inputs[f"{name}/{part}"].tensor):
                    parameter.output(0).replace(openvino.opset13.convert(port, "i32").output(0))
    outputs = [results[spec.tensor] for spec in contract.outputs.values()]
    for node in read.get_ops():
        for port in node.outputs():
            port.get_tensor().set_names(set())
    for name, node in zip([*wanted, *contract.outputs], [*inputs, *outputs], strict=True):
        node.output(0).get_tensor().add_names({name})
    model = openvino.Model(outputs, inputs, "model")
    if lowered.weights:  # the reader has done this for the other constants
        from openvino.passes import ConstantFolding

        ConstantFolding().run_on_model(model)
    return model
