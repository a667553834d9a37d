"""Connect each read of a TensorList straight to what was written, where both are at fixed places in one body."""

import tensorflow as tf

from coldchain.compiler.graph.matching import operands, producer
from coldchain.compiler.graph.model import Body, Graph
from coldchain.compiler.graph.node import Node, Tensor
from coldchain.compiler.graph.shapes import Shapes

_LONGEST = 4096

Items = list[Tensor | None]
"""None is a place that nothing has written."""


def static_lists(graph: Graph) -> bool:
    changed = False
    for body in graph.bodies():
        shapes = Shapes(graph, body)
        lists: dict[Tensor, Items] = {}
        for node in body.in_order():
            if "TensorList" not in node.op:
                continue
            whole = operands(body, producer(body, node.inputs[0]), "TensorListFromTensor")
            if node.op == "TensorListStack" and whole:
                node.become("Identity", whole[:1], T=node.attr("element_dtype"))
                changed = True
                continue
            earlier = lists.get(producer(body, node.inputs[0]))
            if (items := _made(body, node, shapes) if earlier is None else _written(body, node, earlier)) is not None:
                lists[node.output] = items
            elif earlier is not None:
                changed |= _read(body, node, earlier)
    return changed


def _made(body: Body, node: Node, shapes: Shapes) -> Items | None:
    if node.op == "EmptyTensorList":
        return []
    if node.op == "TensorListReserve" and (size := body.constant(node.inputs[1])) is not None and size <= _LONGEST:
        return [None] * int(size)
    if node.op == "TensorListFromTensor" and (shape := shapes[node.inputs[0]]) and 0 < (shape[0] or 0) <= _LONGEST:
        parts = body.add("Unpack", node.name, node.inputs[:1], T=node.attr("element_dtype"), num=shape[0], axis=0)
        return [Tensor(parts.name, port) for port in range(parts.attr("num"))]
    return None


def _written(body: Body, node: Node, items: Items) -> Items | None:
    if node.op == "TensorListPushBack":
        return [*items, node.inputs[1]]
    if node.op != "TensorListSetItem" or (place := body.constant(node.inputs[1])) is None:
        return None
    index = int(place)
    if not 0 <= index < (_LONGEST if node.attr("resize_if_index_out_of_bounds") else len(items)):
        return None
    return [*items[:index], *[None] * (index - len(items)), node.inputs[2], *items[index + 1 :]]


def _read(body: Body, node: Node, items: Items) -> bool:
    if node.op == "TensorListLength":
        node.become("Identity", [body.add_constant(node.name, tf.int32.as_numpy_dtype(len(items)))], T=tf.int32)
        return True
    if node.op == "TensorListStack":
        indices = list(range(len(items)))
    elif node.op in ("TensorListGetItem", "TensorListGather") and (at := body.constant(node.inputs[1])) is not None:
        indices = at.ravel().tolist()
    else:
        return False
    chosen = [item for index in indices if 0 <= index < len(items) and (item := items[index])]
    if not chosen or len(chosen) < len(indices):
        return False
    dtype = node.attr("element_dtype")
    if node.op == "TensorListGetItem":
        node.become("Identity", chosen, T=dtype)
    else:
        node.become("Pack", chosen, T=dtype, N=len(chosen), axis=0)
    return True
