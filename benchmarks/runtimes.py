"""Each format's own runtime on one thread, called as directly as it can be, for our files and the stock ones."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import tensorflow as tf

from coldchain.runtimes.arrays import Array
from coldchain.runtimes.graphdef import session_config
from coldchain.runtimes.onnx import import_onnxruntime
from coldchain.runtimes.openvino import import_openvino

THREADS = 1
Call = Callable[[], Any]
"""Runs a model with one input and one output on a fixed feed."""


def _graphdef(file: Path, feed: Array) -> Call:
    graph_def = tf.compat.v1.GraphDef.FromString(file.read_bytes())
    read = {name.lstrip("^").partition(":")[0] for node in graph_def.node for name in node.input}
    (source,) = (f"{node.name}:0" for node in graph_def.node if node.op == "Placeholder" and node.name in read)
    (result,) = (f"{node.name}:0" for node in graph_def.node if node.name not in read and node.op == "Identity")
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(graph_def, name="")
    session = tf.compat.v1.Session(graph=graph, config=session_config(THREADS))
    return lambda: session.run(result, {source: feed})


def _onnx(file: Path, feed: Array) -> Call:
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
    feeds = {session.get_inputs()[0].name: feed}
    return lambda: session.run(None, feeds)[0]


def _litert(file: Path, feed: Array) -> Call:
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(file), num_threads=THREADS)
    source, result = interpreter.get_input_details()[0]["index"], interpreter.get_output_details()[0]["index"]
    interpreter.allocate_tensors()

    def call() -> Any:
        interpreter.set_tensor(source, feed)
        interpreter.invoke()
        return interpreter.get_tensor(result)

    return call


def _openvino(file: Path, feed: Array) -> Call:
    options = {"INFERENCE_NUM_THREADS": THREADS, "INFERENCE_PRECISION_HINT": "f32"}
    request = import_openvino().Core().compile_model(file, "CPU", options).create_infer_request()
    return lambda: request.infer([feed])[0]


def caller(file: Path, feed: Array) -> Call:
    return {".pb": _graphdef, ".onnx": _onnx, ".tflite": _litert, ".xml": _openvino}[file.suffix](file, feed)
