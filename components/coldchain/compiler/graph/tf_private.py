"""The only file that imports `tensorflow.python.*`, so that a TensorFlow upgrade breaks one place."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import context, execute
from tensorflow.python.framework import op_def_registry
from tensorflow.python.util import _pywrap_util_port


@cache
def op_def(op: str) -> Any:
    """The registered definition of an op, or None if this TensorFlow does not know it."""
    return op_def_registry.get(op)


def onednn_is_on() -> bool:
    """TensorFlow decides this once for a process, by the processor and `TF_ENABLE_ONEDNN_OPTS`."""
    return bool(_pywrap_util_port.IsMklEnabled())


def execute_op(op: str, inputs: Sequence[Any], attrs: dict[str, Any], output_count: int) -> list[Any]:
    """Run one op eagerly on the CPU."""
    flat = tuple(item for pair in attrs.items() for item in pair)
    with context.eager_mode(), tf.device("/CPU:0"):
        tensors = [tf.convert_to_tensor(value) for value in inputs]
        return list(execute.execute(op.encode(), output_count, inputs=tensors, attrs=flat, ctx=context.context()))
