"""The one-shot routes from a SavedModel to each runtime, in float32 and in 8 bits, with every tool's defaults.

Run it as `python -m benchmarks.stock_precisions FOLDER [FILE]...`, for a folder from `benchmarks.pretrained`.
"""

import importlib
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from benchmarks.stock import write_each
from coldchain.runtimes.onnx import import_onnxruntime
from coldchain.runtimes.openvino import import_openvino

CALIBRATING = 48


def convert(folder: Path, wanted: list[str]) -> None:
    import tf2onnx.convert

    openvino, saved, stock = import_openvino(), str(folder / "saved_model"), folder / "stock"
    import_onnxruntime()
    nncf, quantization = importlib.import_module("nncf"), importlib.import_module("onnxruntime.quantization")
    samples = dict(np.load(folder / "samples.npz"))
    feeds = [{name: value[row : row + 1] for name, value in samples.items()} for row in range(CALIBRATING)]
    loaded = tf.saved_model.load(saved)
    frozen = convert_variables_to_constants_v2(loaded.signatures["serving_default"])
    kind = nncf.ModelType.TRANSFORMER if "input_ids" in samples else None
    remaining = iter(feeds)

    def to_onnx(to: Path) -> None:
        ends = {"input_names": [x.name for x in frozen.inputs], "output_names": [x.name for x in frozen.outputs]}
        names = {x.name: x.op.name for x in frozen.inputs}
        tf2onnx.convert.from_graph_def(frozen.graph.as_graph_def(), **ends, tensors_to_rename=names, output_path=to)

    def to_litert(to: Path, *optimizations: Any) -> None:
        converter = tf.lite.TFLiteConverter.from_saved_model(saved)
        converter.optimizations = list(optimizations)
        to.write_bytes(converter.convert())

    def save(model: Any, to: Path) -> None:
        openvino.save_model(model, to, compress_to_fp16=False)

    def read() -> Any:
        return openvino.Core().read_model(stock / "openvino.xml")

    routes = {
        "frozen.pb": lambda to: to.write_bytes(frozen.graph.as_graph_def().SerializeToString()),
        "openvino.xml": lambda to: save(openvino.convert_model(saved), to),
        "nncf-weights.xml": lambda to: save(nncf.compress_weights(read()), to),
        "nncf-static.xml": lambda to: save(nncf.quantize(read(), nncf.Dataset(feeds), model_type=kind), to),
        "litert.tflite": to_litert,
        "litert-dynamic.tflite": lambda to: to_litert(to, tf.lite.Optimize.DEFAULT),
        "onnx.onnx": to_onnx,  # these come last, since tf2onnx can exhaust the memory
        "onnx-dynamic.onnx": lambda to: quantization.quantize_dynamic(stock / "onnx.onnx", to, per_channel=True),
        "onnx-static.onnx": lambda to: quantization.quantize_static(
            stock / "onnx.onnx", to, SimpleNamespace(get_next=lambda: next(remaining, None)), per_channel=True
        ),
    }
    write_each({name: write for name, write in routes.items() if name in wanted or not wanted}, stock)


if __name__ == "__main__":
    convert(Path(sys.argv[1]), sys.argv[2:])
