"""Pick one position of a sequence before the dense layers that come last, and not after them.

A text classifier reads only the first token of its last block, and a language model only the last. The layers between
that block's attention and the slice treat each token by itself, so they need not run on the others. They stay as they
are if anything else reads their results.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from coldchain.compiler.graph.model import Body, Graph, reachable
from coldchain.compiler.graph.node import Node, Tensor
from coldchain.compiler.graph.rows import PRODUCTS, REDUCTIONS, SIZE_OPS, Size, layouts, row_inputs
from coldchain.compiler.graph.shapes import Shapes

_MOST_NODES = 200


def slice_early(graph: Graph) -> bool:
    return any([_move_one(graph, body) for body in graph.bodies()])  # noqa: C419 - every body must be visited


def _move_one(graph: Graph, body: Body) -> bool:
    slices = [node for node in body if node.op == "StridedSlice" and node.attr("T").is_floating and not node.after]
    if not slices:
        return False
    shapes, readers = Shapes(graph, body), body.consumers()
    places = {node.name: place for place, node in enumerate(body.in_order())}
    for node in slices:
        if any(other is not node and other.op != "Shape" for other in readers[node.inputs[0].node]):
            continue
        for x, layers in reversed(list(_layers_before(body, node.inputs[0], places))):
            spared = _spared(body, readers, node, layers)
            if not spared or not _picks_rows(body, shapes, node) or not (sizes := layouts(body, shapes, x, layers)):
                continue
            if sizes[node.inputs[0]][:-1] == sizes[x][:-1]:
                _move(body, node, x, x, layers)
                return True
            if (target := _last_reshape(body, node.inputs[0]).inputs[1]).node not in spared:
                _move(body, node, x, _regrouped(body, x, target, sizes[x][-1]), layers)
                return True
    return False


def _layers_before(body: Body, tensor: Tensor, places: Mapping[str, int]) -> Iterator[tuple[Tensor, list[Node]]]:
    """Each earlier tensor whose rows alone make `tensor`, the nearest first, and the nodes in between in order."""
    pending, layers = {tensor}, list[Node]()
    for _ in range(_MOST_NODES):
        node = body.nodes[max(pending, key=lambda item: places[item.node]).node]
        if not (inputs := row_inputs(body, node)):
            return
        pending = pending - {node.output} | set(inputs)
        layers.append(node)
        if len(pending) == 1:
            yield inputs[0], layers[::-1]


def _spared(body: Body, readers: Mapping[str, list[Node]], picking: Node, layers: Sequence[Node]) -> set[str]:
    """The products among `layers` and all that needs them, but for `picking`. Empty if any of it has another use."""
    own = {node.name for node in layers}

    def is_own(name: str) -> bool:
        node = body.nodes[name]
        return name not in body.boundary and (
            name in own or (node.op in SIZE_OPS and body.dtype(node.output).is_integer)
        )

    def following(name: str) -> list[str]:
        return [node.name for node in readers[name] if node is not picking] if is_own(name) else []

    found = reachable((node.name for node in layers if node.op in PRODUCTS), following)
    return found if all(map(is_own, found)) and found.isdisjoint(x.node for x in picking.inputs[1:]) else set()


def _picks_rows(body: Body, shapes: Shapes, node: Node) -> bool:
    """Whether a slice makes a matrix of a tensor with more axes, and leaves its last axis whole."""
    rank, strides = len(shapes[node.inputs[0]] or ()), body.constant(node.inputs[3])
    if rank < 3 or len(shapes[node.output] or ()) != 2 or strides is None or node.attr("new_axis_mask"):
        return False
    ellipsis, last = node.attr("ellipsis_mask"), 1 << len(strides) >> 1
    if ellipsis == last or (not ellipsis and len(strides) < rank):
        return True
    whole = last & node.attr("begin_mask") & node.attr("end_mask") & ~node.attr("shrink_axis_mask")
    return bool(whole and strides[-1] == 1)


def _last_reshape(body: Body, tensor: Tensor) -> Node:
    while (node := body.nodes[tensor.node]).op != "Reshape":
        tensor = row_inputs(body, node)[0]
    return node


def _regrouped(body: Body, x: Tensor, target: Tensor, width: Size) -> Tensor:
    """The rows of `x`, in the shape `target` but for its last size."""
    name, index = f"{x.node}/regrouped", body.dtype(target)

    def constant(value: object) -> Tensor:
        return body.add_constant(f"{name}/size", np.array(value, index.as_numpy_dtype), beside=x)

    bounds = [constant([0]), constant([-1]), constant([1])]
    leading = body.add("StridedSlice", f"{name}/leading", [target, *bounds], T=index, Index=index).output
    shape = body.add("ConcatV2", f"{name}/shape", [leading, constant([width]), constant(0)], N=2, T=index, Tidx=index)
    return body.add("Reshape", name, [x, shape.output], T=body.dtype(x), Tshape=index).output


def _move(body: Body, picking: Node, x: Tensor, grouped: Tensor, layers: Sequence[Node]) -> None:
    """Slice `grouped`, which has the rows of `x`, and run copies of `layers` on that matrix."""

    def for_a_matrix(node: Node, tensor: Tensor) -> Tensor:
        value = body.constant(tensor)
        if value is None or node.op in PRODUCTS or (value.ndim < 2 and node.op not in REDUCTIONS):
            return tensor
        return body.add_constant(tensor.node, np.ones_like(value) if node.op in REDUCTIONS else value.ravel(), beside=x)

    picked = {x: body.add_copy(picking, f"{picking.name}/early", [grouped, *picking.inputs[1:]]).output}
    for node in layers:
        if node.op == "Reshape":
            picked[node.output] = picked[node.inputs[0]]
            continue
        inputs = [picked.get(tensor) or for_a_matrix(node, tensor) for tensor in node.inputs]
        copy = body.add_copy(node, f"{node.name}/picked", inputs)
        if node.op in PRODUCTS - {"MatMul"}:
            copy.become("MatMul", copy.inputs, T=node.attr("T"), transpose_b=bool(node.attr("adj_y")))
        picked[node.output] = copy.output
    picking.become("Identity", [picked[picking.inputs[0]]], T=picking.attr("T"))
