"""The layers of a LiteRT file, which are its ops with weights: measuring them, and mixing their precisions."""

import math
from collections.abc import Iterable, Iterator
from copy import copy
from pathlib import Path
from typing import Any

from coldchain.compiler.probe_file import read_inputs
from coldchain.compiler.targets.litert.flatbuffer import packed, read_tensors
from coldchain.compiler.targets.quantizing import refusing_for, work_of
from coldchain.runtimes.arrays import Arrays
from coldchain.runtimes.litert import litert_tensors
from coldchain_registry.bundle import Contract
from coldchain_registry.errors import Refused

_WEIGHT_INPUT = {
    "BATCH_MATMUL": 1, "CONV_2D": 1, "DEPTHWISE_CONV_2D": 1, "FULLY_CONNECTED": 1, "GATHER": 0, "TRANSPOSE_CONV": 1,
}  # fmt: skip
SMOOTHED = b"/coldchain_smoothed"
"""How the name of a layer's input ends if that was centred or rescaled for 8 bits."""
_SMALLEST_WEIGHT = 1024
"""The converter leaves smaller ones in floats."""


def inner_values(file: Path, feeds: Iterable[Arrays]) -> Iterator[Any]:
    """An interpreter after each call, with every tensor still in it."""
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    plain = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES  # a delegate keeps its tensors to itself
    interpreter = Interpreter(str(file), experimental_op_resolver_type=plain, experimental_preserve_all_tensors=True)
    inputs = litert_tensors(interpreter)[0]
    for feed in feeds:
        for name, value in feed.items():
            interpreter.resize_tensor_input(inputs[name]["index"], value.shape)
        interpreter.allocate_tensors()
        for name, value in feed.items():
            interpreter.set_tensor(inputs[name]["index"], value)
        interpreter.invoke()
        yield interpreter


def layer_work(full: Path, calls: Path, contract: Contract) -> dict[str, int]:
    """How much work each layer is in the first call."""
    with refusing_for("LiteRT"):
        interpreter = next(inner_values(full, [next(read_inputs(calls, contract)).inputs]))
        shapes = {item["index"]: item["shape"].tolist() for item in interpreter.get_tensor_details()}
        work = {}
        for name, (op, port) in find_layers(read_model(full)).items():
            positions = math.prod(shapes[op.outputs[0]][:-1])
            work[name] = work_of(math.prod(shapes[op.inputs[port]]), positions) if port else 1
        return work


def mix_layers(full: Path, lowered: Path, file: Path, kept: list[str], exact: list[str]) -> None:
    """Write `lowered` with the weights of the `kept` layers as they are in `full`. Each then computes in floats."""
    with refusing_for("LiteRT"):
        original, model = read_model(full), read_model(lowered)
        layers, graph = find_layers(original), model.subgraphs[0]
        ops = ops_by_name(graph)
        restoring = {op.inputs[0]: op for op in graph.operators if _is_dequantize(model, op)}
        smoothing = {
            op.outputs[0]: op for op in graph.operators if graph.tensors[op.outputs[0]].name.endswith(SMOOTHED)
        }
        first_buffer = len(model.buffers)
        model.buffers += original.buffers  # so that layers with tied weights go on sharing them

        def restored(tensor: Any) -> int:
            graph.tensors.append(copy(tensor))
            graph.tensors[-1].buffer += first_buffer
            return len(graph.tensors) - 1

        for name in kept:
            op, (source, port) = ops[name], layers[name]
            op.inputs = list(op.inputs)
            op.inputs[port] = restored(original.subgraphs[0].tensors[source.inputs[port]])
            if op.inputs[0] in smoothing:
                op.inputs[2] = restored(bias) if (bias := bias_of(original.subgraphs[0], source)) else -1
            while before := smoothing.get(op.inputs[0]):
                op.inputs[0] = before.inputs[0]
            if after := restoring.get(op.outputs[0]):  # a lookup gives 8 bits
                op.outputs = after.outputs
                graph.operators.remove(after)
            if not all(_is_float32(graph.tensors[number]) for number in (op.inputs[0], op.outputs[0])):
                raise Refused("LiteRT cannot mix precisions where 8 bits pass from one layer to the next.")
        helpers = {*restoring.values(), *smoothing.values()}
        read, needed = set(graph.outputs), []
        for op in reversed(graph.operators):
            if op not in helpers or op.outputs[0] in read:
                read.update(op.inputs)
                needed.append(op)
        graph.operators = needed[::-1]
        write_model(model, file)


def ops_by_name(graph: Any) -> dict[str, Any]:
    """Each op by the name of its first output, which is the same in the float and the quantized file."""
    return {graph.tensors[op.outputs[0]].name.decode(): op for op in graph.operators}


def bias_of(graph: Any, dense: Any) -> Any:
    """The tensor that a dense layer adds, or None."""
    return graph.tensors[dense.inputs[2]] if len(dense.inputs) > 2 and dense.inputs[2] >= 0 else None


def write_model(model: Any, file: Path) -> None:
    _drop_unread_weights(model)
    file.write_bytes(packed(model))


def read_model(file: Path) -> Any:
    from ai_edge_litert.schema_py_generated import ModelT

    return ModelT.InitFromPackedBuf(file.read_bytes(), 0)


def find_layers(model: Any) -> dict[str, tuple[Any, int]]:
    """Each layer's op and which input its weights are, by the name of its output. Those inside loops are left out."""
    from ai_edge_litert.schema_py_generated import BuiltinOperator

    ports = {getattr(BuiltinOperator, name): port for name, port in _WEIGHT_INPUT.items()}
    graph, layers = model.subgraphs[0], {}
    for op in graph.operators:
        if (port := ports.get(model.operatorCodes[op.opcodeIndex].builtinCode)) is not None:
            weight = graph.tensors[op.inputs[port]]
            data = model.buffers[weight.buffer].data
            if _is_float32(weight) and data is not None and len(data) >= 4 * _SMALLEST_WEIGHT:
                layers[graph.tensors[op.outputs[0]].name.decode()] = op, port
    return layers


def _is_float32(tensor: Any) -> bool:
    from ai_edge_litert.schema_py_generated import TensorType

    return bool(tensor.type == TensorType.FLOAT32)


def _is_dequantize(model: Any, op: Any) -> bool:
    from ai_edge_litert.schema_py_generated import BuiltinOperator

    return bool(model.operatorCodes[op.opcodeIndex].builtinCode == BuiltinOperator.DEQUANTIZE)


def _drop_unread_weights(model: Any) -> None:
    """Their tensors stay, emptied, since ops know the others by their places in the list."""
    used = {item.buffer for item in model.metadata or ()}
    for graph in model.subgraphs:
        read = read_tensors(graph)
        for number, tensor in enumerate(graph.tensors):
            if number in read:
                used.add(tensor.buffer)
            elif model.buffers[tensor.buffer].data is not None:
                tensor.buffer, tensor.shape, tensor.quantization = 0, [0], None
    for number in set(range(len(model.buffers))) - used:
        model.buffers[number].data = None
