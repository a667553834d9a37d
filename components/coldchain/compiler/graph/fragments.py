"""Writing a piece of graph as ordinary TensorFlow code, to splice in where a node was."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from coldchain.compiler.graph.graphdef import from_graph_def
from coldchain.compiler.graph.model import Body


def trace_fragment(function: Callable[..., Sequence[Any]], specs: Sequence[Any]) -> Body:
    """Trace `function`, which must use no variable, loop or branch, into a body for `calls.splice`."""
    concrete = tf.function(function, autograph=False).get_concrete_function(*specs)
    body = from_graph_def(concrete.graph.as_graph_def()).main
    body.inputs = [tensor.op.name for tensor in concrete.inputs]
    body.outputs = [tensor.op.name for tensor in concrete.outputs]
    body.prune()
    return body


def sizes_of(tensor: Any) -> list[Any]:
    """Each size of a tensor of known rank, as a number where it is fixed."""
    return [tf.shape(tensor)[axis] if size is None else size for axis, size in enumerate(tensor.shape)]
