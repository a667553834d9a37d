"""The worker's side of lowering an ONNX file's precision."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from coldchain.compiler.graph.errors import brief
from coldchain.compiler.probe_file import read_inputs
from coldchain.compiler.targets.onnx.converter import all_graphs
from coldchain.config.targets import TARGETS
from coldchain.runtimes.arrays import Arrays
from coldchain.runtimes.onnx import import_onnxruntime, open_onnx
from coldchain_registry.bundle import Contract
from coldchain_registry.errors import Refused

_SMALLEST_WEIGHT = 256
# Softmax, normalization and the like lose much and gain little, so they stay in float32.
_INT8_OPS = ["Conv", "Gemm", "MatMul", "Add", "Relu", "Clip", "MaxPool", "AveragePool", "GlobalAveragePool", "Concat"]


class _Calibration:
    def __init__(self, feeds: Iterator[Arrays]) -> None:
        self._feeds = feeds

    def get_next(self) -> Arrays | None:
        return next(self._feeds, None)


def quantize_file(full: Path, file: Path, calibration: Path, precision: str, contract: Contract) -> None:
    TARGETS["onnx"].require_precision(precision)
    import_onnxruntime()
    import onnx
    from onnxruntime import quantization

    try:
        model = onnx.load(full)
        if precision == "float16":
            _halve_weights(model)
            onnx.save(model, file)
        elif precision == "int8-dynamic":
            # ConvInteger is slower than a float32 convolution.
            quantization.quantize_dynamic(
                model, file, ["MatMul", "Gemm", "LSTM", "Gather"], per_channel=True, reduce_range=True
            )
        else:
            feeds = (probe.inputs for probe in read_inputs(calibration, contract))
            # Weights of seven bits cannot overflow the 16-bit sums of processors that lack VNNI.
            quantization.quantize_static(
                model,
                file,
                _Calibration(feeds),
                op_types_to_quantize=_INT8_OPS,
                per_channel=True,
                reduce_range=True,
                activation_type=quantization.QuantType.QUInt8,
            )
        open_onnx(file, contract.model_dump(), {"threads": 1})
    except MemoryError:
        raise
    except Exception as error:  # the quantizer raises all kinds
        raise Refused(f"ONNX Runtime cannot quantize it: {brief(error)}") from error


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
