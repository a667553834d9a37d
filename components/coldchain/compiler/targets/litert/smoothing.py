"""Centring and rescaling what a dense layer reads, so that 8 bits lose less of it. In floats, nothing changes.

LiteRT gives each row of an activation one scale, and in a transformer a few channels are far larger than the rest.
Their mean moves into the bias, and part of their range into the weights. This works on the converter's file, since the
converter would fold both back.
"""

from copy import copy
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from coldchain.compiler.probe_file import read_inputs
from coldchain.compiler.targets.litert.flatbuffer import code_index
from coldchain.compiler.targets.litert.layers import (
    SMOOTHED,
    bias_of,
    find_layers,
    inner_values,
    ops_by_name,
    read_model,
    write_model,
)
from coldchain.compiler.targets.quantizing import refusing_for
from coldchain.compiler.targets.smoothing import channel_statistics, smoothing_scales
from coldchain.runtimes.arrays import Array
from coldchain_registry.bundle import Contract
from coldchain_registry.errors import Refused


class _Dense(NamedTuple):
    """An op of the quantized file, with its weights and bias as floats."""

    op: Any
    weights: Array
    bias: Array


def smooth(full: Path, plain: Path, file: Path, calibration: Path, contract: Contract, strength: float) -> None:
    """Write `plain` with its dense layers smoothed. `full` has their weights as floats."""
    with refusing_for("LiteRT"):
        original, model = read_model(full), read_model(plain)
        readers = _dense_readers(original, model)
        if 2 * sum(map(len, readers.values())) < len(find_layers(original)):
            raise Refused("Smoothing helps dense layers only, and most of these are not.")
        calls = inner_values(full, (probe.inputs for probe in read_inputs(calibration, contract)))
        seen = channel_statistics({number: call.get_tensor(number) for number in readers} for call in calls)
        for number, channels in seen.items():
            scales = smoothing_scales(channels, [layer.weights.T for layer in readers[number]], strength, by_row=True)
            _rewrite(model, readers[number], channels.mean, scales)
        write_model(model, file)


def _dense_readers(original: Any, model: Any) -> dict[int, list[_Dense]]:
    """The dense layers that `model` has in 8 bits, by the tensor of `original` that they read."""
    from ai_edge_litert import schema_py_generated as schema

    before, graph = original.subgraphs[0], model.subgraphs[0]
    ops = ops_by_name(graph)
    readers: dict[int, list[_Dense]] = {}
    for name, (layer, _) in find_layers(original).items():
        op, tensor = ops.get(name), before.tensors[layer.inputs[1]]
        if original.operatorCodes[layer.opcodeIndex].builtinCode != schema.BuiltinOperator.FULLY_CONNECTED or not op:
            continue
        is_plain = before.tensors[layer.inputs[0]].shape[-1] == tensor.shape[-1]  # or it is flattened first
        bias = original.buffers[given.buffer].data if (given := bias_of(before, layer)) else np.zeros(1, np.float32)
        if is_plain and bias is not None and graph.tensors[op.inputs[1]].type == schema.TensorType.INT8:
            weights = np.frombuffer(original.buffers[tensor.buffer].data, np.float32).reshape(tensor.shape)
            readers.setdefault(layer.inputs[0], []).append(_Dense(op, weights, np.frombuffer(bias, np.float32)))
    return readers


def _rewrite(model: Any, layers: list[_Dense], mean: Array, scales: Array) -> None:
    """Have layers that read one tensor read `(tensor - mean) / scales`, and make up for it in their weights."""
    from ai_edge_litert import schema_py_generated as schema

    graph = model.subgraphs[0]

    def add(tensor: Any, value: Array | None = None) -> int:
        model.buffers.append(schema.BufferT(data=None if value is None else value.view(np.uint8).ravel()))
        tensor.buffer = len(model.buffers) - 1
        graph.tensors.append(tensor)
        return len(graph.tensors) - 1

    def add_vector(name: bytes, value: Array) -> int:
        return add(schema.TensorT([len(value)], schema.TensorType.FLOAT32, name=name), value.astype(np.float32))

    source = layers[0].op.inputs[0]
    for kind, operand in (("Sub", mean), ("Mul", 1 / scales)):
        (result := copy(graph.tensors[source])).name += SMOOTHED
        index = code_index(model, getattr(schema.BuiltinOperator, kind.upper()))
        step = schema.OperatorT(index, [source, add_vector(result.name + b"/operand", operand)], [add(result)])
        step.builtinOptionsType = getattr(schema.BuiltinOptions, f"{kind}Options")
        step.builtinOptions = getattr(schema, f"{kind}OptionsT")()
        graph.operators.insert(min(graph.operators.index(layer.op) for layer in layers), step)
        source = step.outputs[0]
    for op, weights, bias in layers:
        scaled, tensor = weights * scales, copy(graph.tensors[op.inputs[1]])
        steps = np.maximum(np.abs(scaled).max(1) / 127, np.finfo(np.float32).tiny)
        tensor.quantization = schema.QuantizationParametersT(scale=steps, zeroPoint=np.zeros(len(steps), np.int64))
        rounded = add(tensor, np.rint(scaled / steps[:, None]).astype(np.int8))
        op.inputs = [source, rounded, add_vector(graph.tensors[op.outputs[0]].name + b"/bias", bias + weights @ mean)]
