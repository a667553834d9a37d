"""Each format's own runtime, called as directly as it can be, for our files and the stock ones."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import tensorflow as tf

from coldchain.runtimes.arrays import Array, Arrays
from coldchain.runtimes.graphdef import session_config
from coldchain.runtimes.onnx import import_onnxruntime
from coldchain.runtimes.openvino import import_openvino

Call = Callable[[], Any]
"""Runs a model with one output on whatever the arrays of its feed hold at that moment."""


def _for(name: str, feed: Arrays) -> Array:
    """Converters put prefixes and suffixes on the names of inputs."""
    return next(value for key, value in feed.items() if len(feed) == 1 or key in name)


def _graphdef(file: Path, feed: Arrays, threads: int) -> Call:
    graph_def = tf.compat.v1.GraphDef.FromString(file.read_bytes())
    read = {name.lstrip("^").partition(":")[0] for node in graph_def.node for name in node.input}
    sources = (f"{node.name}:0" for node in graph_def.node if node.op == "Placeholder" and node.name in read)
    (result,) = (f"{node.name}:0" for node in graph_def.node if node.name not in read and node.op == "Identity")
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(graph_def, name="")
    session = tf.compat.v1.Session(graph=graph, config=session_config(threads))
    feeds = {name: _for(name, feed) for name in sources}
    return lambda: session.run(result, feeds)


def _onnx(file: Path, feed: Arrays, threads: int) -> Call:
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
    feeds = {item.name: _for(item.name, feed) for item in session.get_inputs()}
    return lambda: session.run(None, feeds)[0]


def _litert(file: Path, feed: Arrays, threads: int) -> Call:
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(file), num_threads=threads)
    feeds = [(item["index"], _for(item["name"], feed)) for item in interpreter.get_input_details()]
    result = interpreter.get_output_details()[0]["index"]
    for source, value in feeds:
        interpreter.resize_tensor_input(source, value.shape)
    interpreter.allocate_tensors()

    def call() -> Any:
        for source, value in feeds:
            interpreter.set_tensor(source, value)
        interpreter.invoke()
        return interpreter.get_tensor(result)

    return call


def openvino_caller(file: Path, feed: Arrays, threads: int, *, float32: bool = True) -> Call:
    """Without `float32`, it computes in what OpenVINO chooses for this processor."""
    options = {"INFERENCE_NUM_THREADS": threads} | ({"INFERENCE_PRECISION_HINT": "f32"} if float32 else {})
    model = import_openvino().Core().compile_model(file, "CPU", options)
    request, feeds = model.create_infer_request(), [_for(" ".join(item.names), feed) for item in model.inputs]
    return lambda: request.infer(feeds)[0]


def caller(file: Path, feed: Arrays, threads: int = 1) -> Call:
    runtimes = {".pb": _graphdef, ".onnx": _onnx, ".tflite": _litert, ".xml": openvino_caller}
    return runtimes[file.suffix](file, feed, threads)
