"""Hold each TensorList in one tensor, with the items along its first axis.

An empty list has size 1 wherever its items' size is not fixed, and the first write broadcasts it. So a list is left
alone if the rank of its items is unknown, or if it is used in a way that lets them differ in shape.
"""

from collections import defaultdict
from collections.abc import Callable
from functools import cache, partial, reduce
from typing import Any

import tensorflow as tf

from coldchain.compiler.graph.flow import Flow, Place
from coldchain.compiler.graph.fragments import sizes_of
from coldchain.compiler.graph.model import Graph
from coldchain.compiler.graph.node import Node, Shape
from coldchain.compiler.graph.shapes import Shapes, common_shape
from coldchain.compiler.passes.lowering.rules import build
from coldchain.compiler.passes.lowering.signatures import infer_signatures, update_types
from coldchain.compiler.passes.lowering.tensor_arrays import counts_from_zero

_MAKERS = frozenset({"TensorListReserve", "EmptyTensorList", "TensorListFromTensor"})
_ITEM_INPUT = {"TensorListSetItem": 2, "TensorListPushBack": 1}
_STACK_INPUT = {"TensorListFromTensor": 0, "TensorListScatterIntoExistingList": 1}
_JOINS = frozenset({"TensorListStack", "TensorListGather"})
_KNOWN = frozenset({*_MAKERS, *_ITEM_INPUT, *_STACK_INPUT, *_JOINS, "TensorListGetItem", "TensorListLength"})

Family = list[tuple[str, Node]]
"""The nodes that make, write and read one list, each with its scope."""


def dense_lists(graph: Graph) -> bool:
    """Convert lists until none is left that can be, since one list's shape may follow from another's."""
    changed = False
    while any(op.startswith("TensorList") for op in graph.op_counts()):
        infer_signatures(graph)
        flow = Flow(graph)
        shapes = cache(lambda scope: Shapes(graph, flow.bodies[scope]))  # noqa: B023
        ready = [
            (family, item) for family in _families(flow) if (item := _item_shape(flow, family, shapes)) is not None
        ]
        if not ready:
            break
        # Every operand's shape is read before the first edit, since a half-converted graph is not a valid one.
        for scope, node in (member for family, _ in ready for member in family):
            shapes(scope)[node.output]
        for family, item in ready:
            _convert(flow, family, item, shapes)
        update_types(graph)
        graph.prune()
        changed = True
    return changed


def _families(flow: Flow) -> list[Family]:
    nodes = [(scope, node) for scope, body in flow.bodies.items() for node in body if "TensorList" in node.op]
    leader: dict[Place, Place] = {}

    def find(place: Place) -> Place:
        while place in leader:
            place = leader[place]
        return place

    for scope, node in nodes:
        lists = [tensor for tensor in node.inputs if flow.bodies[scope].dtype(tensor) == tf.variant]
        for origin in (origin for tensor in lists for origin in flow.origins(Place(scope, tensor))):
            if (theirs := find(origin)) != (ours := find(Place(scope, node.output))):
                leader[theirs] = ours
    families = defaultdict(list)
    for scope, node in nodes:
        families[find(Place(scope, node.output))].append((scope, node))
    return list(families.values())


def _item_shape(flow: Flow, family: Family, shapes: Callable[[str], Shapes]) -> Shape:
    ops = {node.op for _, node in family}
    if ops - _KNOWN or not ops & _MAKERS:
        return None
    written: list[Shape] = []
    declared: Shape = None
    for scope, node in family:
        body = flow.bodies[scope]
        if node.op == "TensorListScatterIntoExistingList" and not counts_from_zero(body, node.inputs[2]):
            return None
        if node.op in _ITEM_INPUT:
            written.append(shapes(scope)[node.inputs[_ITEM_INPUT[node.op]]])
        elif node.op in _STACK_INPUT:
            stack = shapes(scope)[node.inputs[_STACK_INPUT[node.op]]]
            written.append(None if stack is None else stack[1:])
        elif node.op in _MAKERS and (sizes := body.constant(node.inputs[0])) is not None and sizes.ndim:
            declared = tuple(None if size < 0 else int(size) for size in sizes)
    item = reduce(common_shape, written) if written else None
    if item is None or (declared is not None and None not in declared):
        item = declared
    may_differ = item is not None and None in item and ops & _ITEM_INPUT.keys() and not ops & _JOINS
    return None if may_differ else item


def _convert(flow: Flow, family: Family, item: tuple[int | None, ...], shapes: Callable[[str], Shapes]) -> None:
    dtype = next(node.attr("element_dtype") for _, node in family if node.op in _MAKERS)
    for scope, node in family:
        body = flow.bodies[scope]
        code = partial(_dense, node, item)
        typed = {} if node.op in _MAKERS else {0: tf.TensorSpec((None,) * (len(item) + 1), dtype)}
        (result,) = build(flow.graph, body, node.name, code, node.inputs, shapes(scope), typed)
        node.become("Identity", [result], T=body.dtype(result))


def _dense(node: Node, item: tuple[int | None, ...], first: Any, *rest: Any) -> Any:
    match node.op:
        case "TensorListReserve" | "EmptyTensorList":
            length = rest[0] if node.op == "TensorListReserve" else 0
            return tf.zeros([length, *(1 if size is None else size for size in item)], node.attr("element_dtype"))
        case "TensorListFromTensor" | "TensorListStack":
            return first
        case "TensorListGetItem" | "TensorListGather":
            return tf.gather(first, rest[0])
        case "TensorListLength":
            return tf.shape(first)[0]
        case "TensorListSetItem":
            return _written(first, rest[0], rest[1], item, grow=node.attr("resize_if_index_out_of_bounds"))
        case "TensorListPushBack":
            return _written(first, tf.shape(first)[0], rest[0], item, grow=True)
    stack = tf.ensure_shape(rest[0], (None, *item))
    count, *sizes = sizes_of(stack)
    return tf.concat([stack, tf.broadcast_to(first[count:], [tf.shape(first[count:])[0], *sizes])], 0)


def _written(items: Any, index: Any, value: Any, item: tuple[int | None, ...], *, grow: bool) -> Any:
    if grow:
        items = tf.pad(items, [[0, tf.maximum(index + 1 - tf.shape(items)[0], 0)], *[[0, 0]] * len(item)])
    here = tf.reshape(tf.equal(tf.range(tf.shape(items)[0]), index), [-1, *[1] * len(item)])
    return tf.where(here, tf.expand_dims(tf.ensure_shape(value, item), 0), items)
