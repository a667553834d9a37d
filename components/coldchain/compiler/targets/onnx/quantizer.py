"""The worker's side of lowering an ONNX file's precision, with ONNX Runtime's quantizers."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from coldchain.compiler.graph.skeleton import Skeleton
from coldchain.compiler.probe_file import read_inputs
from coldchain.compiler.targets.onnx.balancing import balance
from coldchain.compiler.targets.onnx.converter import all_graphs, all_nodes
from coldchain.compiler.targets.onnx.layers import (
    WEIGHT_INPUT,
    drop_unread_weights,
    find_layers,
    first_output,
    following,
    load_untied,
)
from coldchain.compiler.targets.quantizing import Method, refusing_for
from coldchain.config.targets import TARGETS
from coldchain.runtimes.arrays import Arrays
from coldchain.runtimes.onnx import as_onnx_takes, import_onnxruntime
from coldchain_registry.bundle import Contract

METHODS = {
    "int8-dynamic": (Method(smoothing=0.5), Method(smoothing=0.8), Method()),
    "int8": (
        Method(smoothing=0.8, calibration="min-max"),
        Method(smoothing=0.5, calibration="mean min-max"),
        Method(calibration="min-max"),
    ),
}
_SMALLEST_WEIGHT = 256
_BETWEEN_CONVOLUTIONS = ("Add", "Relu", "Clip", "MaxPool", "AveragePool", "GlobalAveragePool", "Concat")


class _Calibration:
    def __init__(self, feeds: Iterator[Arrays]) -> None:
        self._feeds = map(as_onnx_takes, feeds)

    def get_next(self) -> Arrays | None:
        return next(self._feeds, None)


def quantize_file(
    full: Path, file: Path, calibration: Path, precision: str, contract: Contract, method: Method
) -> None:
    TARGETS["onnx"].require_precision(precision)
    import_onnxruntime()
    import onnx
    from onnxruntime import quantization

    def feeds() -> Iterator[Arrays]:
        return (probe.inputs for probe in read_inputs(calibration, contract))

    options = {"per_channel": True, "reduce_range": not method.needs_vnni}
    with refusing_for("ONNX Runtime"):
        model = onnx.load(full) if precision == "float16" else load_untied(full)
        if method.smoothing:
            balance(model, feeds(), method.smoothing, by_row=precision == "int8-dynamic")
        if precision in ("float16", "int8-weights"):
            (_halve_weights if precision == "float16" else _quarter_weights)(model)
            onnx.save(model, file)
        elif precision == "int8-dynamic":  # ConvInteger is slower than a float32 convolution
            quantization.quantize_dynamic(model, file, ["MatMul", "Gemm", "LSTM", "Gather"], **options)
        else:
            nodes = _worth_quantizing(model)
            extra = {
                "OpTypesToExcludeOutputQuantization": ["Gemm", "MatMul"],
                "QDQKeepRemovableActivations": True,  # or putting a layer back would lose its ReLU
                "CalibMovingAverage": method.calibration == "mean min-max",
            }
            quantization.quantize_static(
                model,
                file,
                _Calibration(feeds()),
                op_types_to_quantize=sorted({node.op_type for node in nodes}) or ["Conv"],
                nodes_to_quantize=[node.name for node in nodes],
                activation_type=quantization.QuantType.QUInt8,
                extra_options=extra,
                **options,
            )


def runtime_needs(file: Path) -> list[str]:
    import onnx

    model = Skeleton.read(file, onnx.ModelProto).message
    versions = {item.domain: item.version for item in model.opset_import}
    needs = [f"ONNX opset {versions['']}"]
    for domain in sorted({node.domain for node in all_nodes(model.graph)} - {""}):
        ops = ", ".join(sorted({node.op_type for node in all_nodes(model.graph) if node.domain == domain}))
        needs.append(f"{ops} of {domain}" + ", which only ONNX Runtime has" * (domain == "com.microsoft"))
    return needs


def _worth_quantizing(model: Any) -> list[Any]:
    """Products with weights, and what lets one convolution hand 8 bits to the next.

    No other sum is among them. One that masks attention spans billions, and 8 bits of that would leave no score.
    """
    layers = {name: node for name, (node, _) in find_layers(model).items() if node.op_type not in ("Gather", "LSTM")}
    after = following(model, (name for name, node in layers.items() if node.op_type == "Conv"))
    quantized = {name for name, node in layers.items() if node.op_type == "Conv"}
    nodes = list(layers.values())
    for node in model.graph.node:
        operands = node.input[: None if node.op_type in ("Add", "Concat") else 1]
        if node.op_type in _BETWEEN_CONVOLUTIONS and first_output(node) in after and quantized.issuperset(operands):
            quantized.add(first_output(node))
            nodes.append(node)
    for node in nodes:
        node.name = node.name or first_output(node)
    return nodes


def _halve_weights(model: Any) -> None:
    """Store weights as float16 behind a Cast, which a runtime folds as it loads the file."""
    import onnx

    for graph in list(all_graphs(model.graph)):
        for weight in graph.initializer:
            value = onnx.numpy_helper.to_array(weight)
            if value.dtype == np.float32 and value.size >= _SMALLEST_WEIGHT and np.abs(value).max() <= 65504:
                name = weight.name
                weight.CopyFrom(onnx.numpy_helper.from_array(value.astype(np.float16), f"{name}/float16"))
                graph.node.insert(0, onnx.helper.make_node("Cast", [weight.name], [name], to=onnx.TensorProto.FLOAT))


def _quarter_weights(model: Any) -> None:
    """Store weights as int8 behind a Cast and a Mul. A runtime folds those, where it would run DequantizeLinear."""
    import onnx

    graph, restoring = model.graph, list[Any]()
    for node, weight in find_layers(model).values():
        name = node.input[WEIGHT_INPUT[node.op_type]] = f"{weight.name}/restored"
        if any(name in item.output for item in restoring):
            continue
        value = onnx.numpy_helper.to_array(weight)
        channel = 0 if node.op_type in ("Conv", "Gather") else 1 if node.op_type == "LSTM" else value.ndim - 1
        scale = np.abs(value).max(tuple(set(range(value.ndim)) - {channel}), keepdims=True, initial=1e-30) / 127
        parts = {f"{name}/int8": np.rint(value / scale).astype(np.int8), f"{name}/scale": scale.astype(np.float32)}
        graph.initializer.extend(onnx.numpy_helper.from_array(part, key) for key, part in parts.items())
        restoring.append(onnx.helper.make_node("Cast", [f"{name}/int8"], [f"{name}/cast"], to=onnx.TensorProto.FLOAT))
        restoring.append(onnx.helper.make_node("Mul", [f"{name}/cast", f"{name}/scale"], [name]))
    for node in reversed(restoring):
        graph.node.insert(0, node)
    drop_unread_weights(model)
