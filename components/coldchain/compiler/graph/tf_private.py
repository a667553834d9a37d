"""TensorFlow's private names that have no public route, in one file so that an upgrade breaks one place."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf
from tensorflow.core.protobuf import meta_graph_pb2, saved_model_pb2
from tensorflow.python.eager import context, execute
from tensorflow.python.util import _pywrap_util_port

AssetFileDef, SavedModel = meta_graph_pb2.AssetFileDef, saved_model_pb2.SavedModel


def onednn_is_on() -> bool:
    """Whether oneDNN is on. TensorFlow decides once for a process, by the processor and `TF_ENABLE_ONEDNN_OPTS`."""
    return bool(_pywrap_util_port.IsMklEnabled())


def define_for_eager(function_def: Any) -> None:
    """Make a function known to eager TensorFlow, which importing a graph inside a `tf.function` does not do."""
    context.context().add_function_def(function_def)


def execute_op(op: str, inputs: Sequence[Any], attrs: dict[str, Any], output_count: int) -> list[Any]:
    """Run one op eagerly on the CPU."""
    flat = tuple(item for pair in attrs.items() for item in pair)
    with context.eager_mode(), tf.device("/CPU:0"):
        tensors = [tf.convert_to_tensor(value) for value in inputs]
        return list(execute.execute(op.encode(), output_count, inputs=tensors, attrs=flat, ctx=context.context()))
