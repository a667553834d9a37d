"""Computing nodes' outputs from constant inputs."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from coldchain.compiler.graph.graphdef import is_stateful
from coldchain.compiler.graph.model import Body, Graph
from coldchain.compiler.graph.node import Node, Tensor, op_def
from coldchain.compiler.graph.tf_private import execute_op
from coldchain.runtimes.arrays import Array, as_array


def evaluate(node: Node, inputs: Sequence[Array]) -> list[Array] | None:
    """Run `node` with TensorFlow's own kernel. None means that it has none here, or that it rejects these inputs."""
    attrs = {item.name: _eager_attr(node.attr(item.name), item.type) for item in op_def(node.op).attr}
    try:
        results = execute_op(node.op, inputs, attrs, len(node.outputs()))
    except (tf.errors.OpError, TypeError, ValueError):
        return None
    return [as_array(np.asarray(result.numpy(), dtype=result.dtype.as_numpy_dtype)) for result in results]


def _eager_attr(value: Any, kind: str) -> Any:
    if kind == "type":
        return value.as_datatype_enum
    if kind == "list(type)":
        return [item.as_datatype_enum for item in value]
    return list(value) if kind == "shape" and value is not None else value


def computed(graph: Graph, body: Body, given: Mapping[Tensor, Array], wanted: Sequence[Tensor]) -> list[Array] | None:
    """The values of `wanted`, if `given` and constants decide them."""
    known = dict(given)
    needed = body.ancestors(
        [tensor.node for tensor in wanted if tensor not in known],
        lambda node: [tensor.node for tensor in node.inputs if tensor not in known],
    )
    for node in (node for node in body.in_order() if node.name in needed):
        inputs = [known[tensor] for tensor in node.inputs]
        if node.value is not None or node.op == "Identity":
            results: list[Array] | None = inputs if node.value is None else [node.value]
        elif node.op == "Placeholder" or node.functions() or "TensorList" in node.op or is_stateful(node, graph):
            return None
        else:
            results = evaluate(node, inputs)
        if not results:
            return None
        known |= {Tensor(node.name, port): result for port, result in enumerate(results)}
    return [known[tensor] for tensor in wanted]
