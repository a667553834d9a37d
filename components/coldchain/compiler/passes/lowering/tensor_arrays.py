"""Turn TF1 TensorArrays into TensorLists, which are plain values. The list takes the place of the array's flow."""

from collections import Counter

import numpy as np
import tensorflow as tf

from coldchain.compiler.graph.flow import Flow, Place
from coldchain.compiler.graph.matching import producer
from coldchain.compiler.graph.model import Body, Graph
from coldchain.compiler.graph.node import Node, Tensor
from coldchain.compiler.passes.lowering.signatures import update_types

_READS = {"TensorArrayReadV3": "TensorListGetItem", "TensorArrayGatherV3": "TensorListGather"}
_USES = frozenset({*_READS, "TensorArrayWriteV3", "TensorArrayScatterV3", "TensorArraySizeV3"})


def lists_for_arrays(graph: Graph) -> bool:
    """Convert all arrays, unless the graph does anything to one but write, scatter, read, gather and ask its size."""
    ops = {op for op in graph.op_counts() if op.startswith("TensorArray")}
    if not ops or ops - _USES - {"TensorArrayV3"}:
        return False
    flow = Flow(graph)
    uses = [
        (body, node, min(flow.origins(Place(scope, node.inputs[0]))))
        for scope, body in flow.bodies.items()
        for node in body
        if node.op in _USES
    ]
    other_than_reads = Counter(array for _, node, array in uses if node.op not in _READS)
    for body, node, array in uses:
        _convert(body, node, flow.node(array), alone=other_than_reads[array] == 1)
    for body in graph.bodies():
        for node in body:
            if node.op == "TensorArrayV3":
                inputs = [_element_shape(body, node), node.inputs[0]]
                empty = body.add(
                    "TensorListReserve", node.name, inputs, element_dtype=node.attr("dtype"), shape_type=tf.int32
                )
                body.redirect({Tensor(node.name, 1): empty.output})
                node.become_constant(np.asarray(0, np.int32))  # loops still pass something in the handle's place
    update_types(graph)
    return True


def _convert(body: Body, node: Node, array: Node, *, alone: bool) -> None:
    _, *operands, items = node.inputs
    dtype = array.attr("dtype")
    if node.op in _READS:
        node.become(_READS[node.op], [items, operands[0], _element_shape(body, array)], element_dtype=dtype)
    elif node.op == "TensorArraySizeV3":
        node.become("TensorListLength", [items])
    elif node.op == "TensorArrayWriteV3":
        grows = array.attr("dynamic_size")
        node.become("TensorListSetItem", [items, *operands], element_dtype=dtype, resize_if_index_out_of_bounds=grows)
    elif alone and counts_from_zero(body, operands[0]):
        inputs = [operands[1], _element_shape(body, array)]
        node.become("TensorListFromTensor", inputs, element_dtype=dtype, shape_type=tf.int32)
    else:
        node.become("TensorListScatterIntoExistingList", [items, operands[1], operands[0]], element_dtype=dtype)


def counts_from_zero(body: Body, indices: Tensor) -> bool:
    """Whether `indices` is always 0, 1, 2 and so on."""
    node = body.nodes[producer(body, indices).node]
    if node.value is not None:
        return np.array_equal(node.value, np.arange(node.value.size))
    return node.op == "Range" and body.constant(node.inputs[0]) == 0 and body.constant(node.inputs[2]) == 1


def _element_shape(body: Body, array: Node) -> Tensor:
    shape = array.attr("element_shape")
    sizes = -1 if shape is None else [-1 if size is None else size for size in shape]
    return body.add_constant(f"{array.name}/element_shape", np.asarray(sizes, np.int32))
