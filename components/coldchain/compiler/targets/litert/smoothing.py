"""Rescaling what a dense layer reads, so that 8 bits lose less of it. In floats, nothing changes.

LiteRT gives each row of an activation one scale, and in a transformer a few channels are far larger than the rest. This
works on the converter's file, since the converter would fold the rescaling back into the weights.
"""

from copy import copy
from pathlib import Path
from typing import Any

import numpy as np

from coldchain.compiler.probe_file import read_inputs
from coldchain.compiler.targets.litert.layers import SMOOTHED, find_layers, inner_values, read_model, write_model
from coldchain.compiler.targets.quantizing import refusing_for, smoothing_scales
from coldchain.runtimes.arrays import Array
from coldchain_registry.bundle import Contract
from coldchain_registry.errors import Refused


def smooth(full: Path, plain: Path, file: Path, calibration: Path, contract: Contract, strength: float) -> None:
    """Write `plain` with part of each channel's range moved into its 8-bit weights. `full` has those as floats."""
    from ai_edge_litert import schema_py_generated as schema

    with refusing_for("LiteRT"):
        original, model = read_model(full), read_model(plain)
        before, graph, dense = original.subgraphs[0], model.subgraphs[0], schema.BuiltinOperator.FULLY_CONNECTED
        ops = {graph.tensors[op.outputs[0]].name.decode(): op for op in graph.operators}
        readers: dict[int, list[tuple[Any, Array]]] = {}
        found = find_layers(original)
        for name, (layer, _) in found.items():
            op, tensor = ops.get(name), before.tensors[layer.inputs[1]]
            if original.operatorCodes[layer.opcodeIndex].builtinCode != dense or op is None:
                continue
            is_plain = before.tensors[layer.inputs[0]].shape[-1] == tensor.shape[-1]  # or it is flattened first
            if is_plain and graph.tensors[op.inputs[1]].type == schema.TensorType.INT8:
                weights = np.frombuffer(original.buffers[tensor.buffer].data, np.float32).reshape(tensor.shape)
                readers.setdefault(layer.inputs[0], []).append((op, weights))
        if 2 * sum(map(len, readers.values())) < len(found):
            raise Refused("Smoothing helps dense layers only, and most of these are not.")
        reach = {number: np.zeros(layers[0][1].shape[1], np.float32) for number, layers in readers.items()}
        for interpreter in inner_values(full, (probe.inputs for probe in read_inputs(calibration, contract))):
            for number, largest in reach.items():
                rows = np.nan_to_num(interpreter.get_tensor(number), posinf=0, neginf=0).reshape(-1, len(largest))
                np.maximum(largest, np.abs(rows).max(0, initial=0), out=largest)
        for number, layers in readers.items():
            scales = smoothing_scales(reach[number], [weights.T for _, weights in layers], strength)
            _rescale(schema, model, layers, scales)
        write_model(model, file)


def _rescale(schema: Any, model: Any, layers: list[tuple[Any, Array]], scales: Array) -> None:
    graph = model.subgraphs[0]

    def add(tensor: Any, value: Array | None = None) -> int:
        model.buffers.append(schema.BufferT(data=None if value is None else value.view(np.uint8).ravel()))
        tensor.buffer = len(model.buffers) - 1
        graph.tensors.append(tensor)
        return len(graph.tensors) - 1

    source = layers[0][0].inputs[0]
    (result := copy(graph.tensors[source])).name += SMOOTHED
    factors = schema.TensorT([len(scales)], schema.TensorType.FLOAT32, name=result.name + b"/factors")
    if model.operatorCodes[-1].builtinCode != (product := schema.BuiltinOperator.MUL):
        model.operatorCodes.append(schema.OperatorCodeT(product, builtinCode=product))
    scaling = schema.OperatorT(len(model.operatorCodes) - 1, [source, add(factors, 1 / scales)], [add(result)])
    scaling.builtinOptionsType, scaling.builtinOptions = schema.BuiltinOptions.MulOptions, schema.MulOptionsT()
    first = min(number for number, op in enumerate(graph.operators) if any(op is layer for layer, _ in layers))
    graph.operators.insert(first, scaling)
    for op, weights in layers:
        scaled, tensor = weights * scales, copy(graph.tensors[op.inputs[1]])
        steps = np.maximum(np.abs(scaled).max(1) / 127, np.finfo(np.float32).tiny)
        tensor.quantization = schema.QuantizationParametersT(scale=steps, zeroPoint=np.zeros(len(steps), np.int64))
        op.inputs = [scaling.outputs[0], add(tensor, np.rint(scaled / steps[:, None]).astype(np.int8)), *op.inputs[2:]]
