"""The ops that we translate for tf2onnx: our markers, and those that it gets wrong."""

import json
from typing import Any

MARKER_OP = "PyFuncStateless"
"""Stands in a lowered graph for an ONNX op that TensorFlow has no word for. Its token names the op."""
_COMPARISONS = ("Less", "LessEqual", "Greater", "GreaterEqual")


def _marked_op(graph: Any, node: Any, name: str, arguments: Any) -> None:
    wanted = json.loads(node.get_attr_value("token"))
    node.type, node.domain = wanted["op"], wanted["domain"]
    inputs = list(node.input)
    for index in wanted["absent"]:
        inputs.insert(index, "")
    graph.replace_inputs(node, inputs)
    node.attr.clear()
    for key, value in wanted["attributes"].items():
        node.set_attr(key, value)


def _compare(graph: Any, node: Any, name: str, arguments: Any) -> None:
    """tf2onnx compares integers as floats, to which large neighbours are equal."""
    from onnx import TensorProto

    node.type = node.type.replace("Equal", "OrEqual")
    with_kernels = (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.INT32, TensorProto.INT64)
    if graph.get_dtype(node.input[0]) not in with_kernels:
        wide = [graph.make_node("Cast", [item], attr={"to": TensorProto.DOUBLE}).output[0] for item in node.input]
        graph.replace_inputs(node, wide)


def _where(graph: Any, node: Any, name: str, arguments: Any) -> None:
    """tf2onnx multiplies by the mask instead, which makes NaN of an infinity on the side that is not taken."""
    from onnx import TensorProto

    node.type = "Where"
    dtype = graph.get_dtype(node.output[0])
    if dtype in (TensorProto.BOOL, TensorProto.INT8, TensorProto.INT16, TensorProto.UINT16):  # Where has no kernel
        for tensor in set(node.input[1:]):
            wide = graph.make_node("Cast", [tensor], attr={"to": TensorProto.INT32}).output[0]
            graph.replace_inputs(node, [node.input[0], *(wide if item == tensor else item for item in node.input[1:])])
        narrow = graph.insert_new_node_on_output("Cast", node.output[0], f"{name}/narrow", to=dtype)
        graph.copy_shape(node.output[0], narrow.output[0])
        graph.set_dtype(narrow.output[0], dtype)
        graph.set_dtype(node.output[0], TensorProto.INT32)


HANDLERS = {MARKER_OP: _marked_op, "SelectV2": _where} | dict.fromkeys(_COMPARISONS, _compare)
