"""Ops that treat each row of a tensor by itself. A row is the last axis, such as the features of one token.

Dense layers, activations and layer norms do. So does a reshape that keeps the last axis, which only regroups the rows.
"""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from coldchain.compiler.graph.evaluate import evaluate
from coldchain.compiler.graph.model import Body
from coldchain.compiler.graph.node import Node, Tensor, op_set
from coldchain.compiler.graph.shapes import Shapes

Size = int | Tensor | tuple[Tensor, int]
"""A number, the scalar that holds it, or the tensor and the axis that have it."""
Sizes = tuple[Size, ...]

PRODUCTS = op_set("MatMul BatchMatMul BatchMatMulV2 Einsum")
REDUCTIONS = op_set("Mean Sum")
SIZE_OPS = op_set("Shape Pack ConcatV2 StridedSlice GatherV2")
_EACH_ROW = op_set(
    "Abs Add AddV2 BiasAdd Elu Erf Erfc Exp Identity LeakyRelu Log LogSoftmax Maximum Minimum Mul Neg Pow RealDiv Relu "
    "Relu6 Rsqrt Selu Sigmoid Softmax Softplus Sqrt Square SquaredDifference Sub Tanh"
)
_DENSE_EQUATION = re.compile(r"(?P<rows>[.\w]+)(?P<inner>\w),(?P=inner)(?P<outer>\w)->(?P=rows)(?P=outer)")


def row_inputs(body: Body, node: Node) -> list[Tensor]:
    """The inputs whose rows `node` reads, if it may be such an op. `layouts` has the last word."""
    if node.after or node.attr("data_format") == "NCHW":
        return []
    if node.op in _EACH_ROW:
        return [tensor for tensor in node.inputs if body.constant(tensor) is None]
    if node.op in PRODUCTS:
        return node.inputs[:1] if _is_dense(body, node) else []
    return node.inputs[:1] if node.op == "Reshape" or (node.op in REDUCTIONS and node.attr("keep_dims")) else []


def _is_dense(body: Body, node: Node) -> bool:
    weights = body.constant(node.inputs[-1])
    if len(node.inputs) != 2 or weights is None or weights.ndim != 2 or node.attr("transpose_a") or node.attr("adj_x"):
        return False
    if node.op != "Einsum":
        return True
    found = _DENSE_EQUATION.fullmatch(node.attr("equation"))
    letters = "".join(found.groups()).replace(".", "") if found else ""
    return 0 < len(letters) == len(set(letters))


def layouts(body: Body, shapes: Shapes, x: Tensor, nodes: Sequence[Node]) -> dict[Tensor, Sizes] | None:
    """The sizes of `x` and of what `nodes` make of it, or None unless each provably keeps the rows of `x` apart."""
    found = {x: _sizes_of(shapes, x)}
    if len(found[x]) < 2 or not isinstance(found[x][-1], int):
        return None
    for node in nodes:
        first, *others = (found[tensor] for tensor in row_inputs(body, node))
        width = (shapes[node.output] or (None,))[-1]
        if not width or any(other[:-1] != first[:-1] for other in others):
            return None
        if node.op == "Reshape":
            sizes = _elements(body, shapes, node.inputs[1], found)
            if len(sizes) < 2 or sizes[-1] != first[-1]:
                return None
            first = _with_rest(sizes, found[x], node.output)
        elif not _constants_fit(body, node, len(first)):
            return None
        found[node.output] = (*first[:-1], width)
    return found


def _constants_fit(body: Body, node: Node, rank: int) -> bool:
    """Whether a reduction is over the last axis, or the constants of another op are the same for every row."""
    values = [value for value in map(body.constant, node.inputs) if value is not None]
    if node.op in REDUCTIONS:
        return len(values) == 1 and values[0].ravel().tolist() in ([-1], [rank - 1])
    return node.op in PRODUCTS or all(value.ndim <= rank and set(value.shape[:-1]) <= {1} for value in values)


def _with_rest(sizes: Sizes, original: Sizes, tensor: Tensor) -> Sizes:
    """Name the size that -1 stands for. The number of rows is the original's, so the other sizes may tell it."""
    if len(sizes) == len(original) and all(a in (-1, b) for a, b in zip(sizes[:-1], original, strict=False)):
        return original
    return tuple((tensor, axis) if size == -1 else size for axis, size in enumerate(sizes))


def _sizes_of(shapes: Shapes, tensor: Tensor) -> Sizes:
    return tuple((tensor, axis) if size is None else size for axis, size in enumerate(shapes[tensor] or ()))


def _elements(body: Body, shapes: Shapes, tensor: Tensor, known: Mapping[Tensor, Sizes]) -> Sizes:
    """What a scalar or a vector of sizes holds. Empty if that cannot be told."""
    node, value = body.nodes[tensor.node], body.constant(tensor)
    if value is not None:
        return tuple(value.ravel().tolist())
    if node.op == "Shape":
        return known.get(node.inputs[0]) or _sizes_of(shapes, node.inputs[0])
    shape, found = shapes[tensor], list[Size]()
    if node.op in ("Pack", "ConcatV2") and shape is not None and len(shape) == 1:
        parts = [_elements(body, shapes, part, known) for part in node.inputs[: node.attr("N")]]
        found = [size for part in parts for size in part] if all(parts) else []
    elif node.op in ("StridedSlice", "GatherV2") and len(shapes[node.inputs[0]] or ()) == 1:
        whole = _elements(body, shapes, node.inputs[0], known)
        where = [value for value in map(body.constant, node.inputs[1:]) if value is not None]
        places = np.arange(len(whole), dtype=body.dtype(tensor).as_numpy_dtype)
        chosen = evaluate(node, [places, *where]) if whole and len(where) == len(node.inputs) - 1 else None
        found = [whole[place] for place in chosen[0].ravel()] if chosen else []
    return tuple(found) or ((tensor,) if shape == () else ())
