"""What people do without Coldchain: `python -m benchmarks.stock MODEL [FOLDER PROBES.npz|TARGET]`.

With probes it is the script that `coldchain freeze` is timed against: load, freeze, optimize, write, read back and
compare. With a target it runs that one converter. With neither, it only loads the model.
"""

import runpy
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2
from tensorflow.python.tools.optimize_for_inference_lib import optimize_for_inference


def load_function(file: Path) -> tuple[Any, Any]:
    """A Keras model, and a `tf.function` of it with a dynamic batch."""
    if file.suffix == ".h5":
        import tf_keras as keras
    else:
        import keras
    model = keras.models.load_model(file, compile=False)
    spec = tf.TensorSpec(model.inputs[0].shape, model.inputs[0].dtype, name="x")
    return model, tf.function(lambda x: model(x, training=False), input_signature=[spec])


def _optimized(frozen: Any) -> Any:
    source, result = frozen.inputs[0], frozen.outputs[0]
    graph_def = frozen.graph.as_graph_def()
    return optimize_for_inference(graph_def, [source.op.name], [result.op.name], source.dtype.as_datatype_enum)


def freeze_and_compare(file: Path, folder: Path, probes: Path) -> None:
    model, function = load_function(file)
    frozen = convert_variables_to_constants_v2(function.get_concrete_function())
    (folder / "optimized.pb").write_bytes(_optimized(frozen).SerializeToString())
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString((folder / "optimized.pb").read_bytes()), name="")
    session = tf.compat.v1.Session(graph=graph)
    for feed in np.load(probes).values():
        found = session.run(frozen.outputs[0].name, {frozen.inputs[0].name: feed})
        print(np.allclose(found, model(feed, training=False), atol=1e-4))


def convert_alone(source: Path, target: str, folder: Path) -> None:
    """Run one converter on a SavedModel, as its manual says to."""
    if target == "onnx":
        sys.argv[1:] = ["--saved-model", str(source), "--output", str(folder / "model.onnx")]
        runpy.run_module("tf2onnx.convert", run_name="__main__")
    elif target == "litert":
        (folder / "model.tflite").write_bytes(tf.lite.TFLiteConverter.from_saved_model(str(source)).convert())
    else:
        from coldchain.runtimes.openvino import import_openvino

        openvino = import_openvino()
        openvino.save_model(openvino.convert_model(source), folder / "model.xml", compress_to_fp16=False)


def write_each(routes: Mapping[str, Callable[[Path], Any]], folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    for name, write in routes.items():
        try:
            write(folder / name)
        except Exception as error:  # a route that fails is a result
            print(f"{name}: {error}", file=sys.stderr)


if __name__ == "__main__":
    match sys.argv[1:]:
        case [model]:
            load_function(Path(model))
        case [model, folder, "onnx" | "litert" | "openvino" as target]:
            convert_alone(Path(model), target, Path(folder))
        case arguments:
            freeze_and_compare(*map(Path, arguments))
