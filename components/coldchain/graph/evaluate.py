"""Computing one node's outputs from constant inputs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from coldchain.arrays import Array, as_array
from coldchain.graph.node import Node
from coldchain.graph.tf_private import execute_op, op_def


def evaluate(node: Node, inputs: Sequence[Array]) -> list[Array] | None:
    """Run `node` with TensorFlow's own kernel. None means that it has none here, or that it rejects these inputs."""
    attrs = {item.name: _plain(node.attr(item.name), item.type) for item in op_def(node.op).attr}
    try:
        results = execute_op(node.op, inputs, attrs, len(node.outputs()))
    except (tf.errors.OpError, TypeError, ValueError):
        return None
    return [as_array(np.asarray(result.numpy(), dtype=result.dtype.as_numpy_dtype)) for result in results]


def _plain(value: Any, kind: str) -> Any:
    if kind == "type":
        return value.as_datatype_enum
    if kind == "list(type)":
        return [item.as_datatype_enum for item in value]
    return list(value) if kind == "shape" and value is not None else value
