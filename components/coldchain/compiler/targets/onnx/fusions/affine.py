"""Reading a matrix of rows as a linear function of other such matrices, however the graph spells it."""

from dataclasses import dataclass

import numpy as np

from coldchain.compiler.graph.evaluate import evaluate
from coldchain.compiler.graph.model import Body
from coldchain.compiler.graph.node import Node, Tensor
from coldchain.compiler.graph.shapes import Shapes
from coldchain.runtimes.arrays import Array

_CUTS = {"Split": 1, "SplitV": 0, "StridedSlice": 0}
"""Ops that may pick columns, and which of their inputs they pick from."""


@dataclass(frozen=True)
class Affine:
    """The sum of `tensor @ matrix` over `terms`, plus `bias`."""

    terms: dict[Tensor, Array]
    bias: Array

    def times(self, matrix: Array) -> "Affine":
        return Affine({tensor: own @ matrix for tensor, own in self.terms.items()}, self.bias @ matrix)

    def scaled(self, factors: Array | float) -> "Affine":
        return Affine({tensor: own * factors for tensor, own in self.terms.items()}, self.bias * factors)

    def plus(self, other: "Affine") -> "Affine":
        terms = {tensor: self.terms.get(tensor, 0) + own for tensor, own in other.terms.items()}
        return Affine(self.terms | terms, self.bias + other.bias)

    def columns(self, chosen: Array) -> "Affine":
        return Affine({tensor: own[:, chosen] for tensor, own in self.terms.items()}, self.bias[chosen])

    def is_multiple(self, tensor: Tensor, factor: float = 1, bias: float = 0) -> bool:
        """Whether this is just `factor * tensor + bias`."""
        identity = np.eye(len(self.bias)) * factor
        return list(self.terms) == [tensor] and np.array_equal(self.terms[tensor], identity) and all(self.bias == bias)


class Linear:
    """Look up `linear[tensor]`. A tensor that is no linear function of others is one of itself.

    Raises `LookupError` for a tensor that is not a matrix with a fixed number of columns.
    """

    def __init__(self, body: Body, shapes: Shapes) -> None:
        self._body, self._shapes = body, shapes
        self._known: dict[Tensor, Affine] = {}

    def __getitem__(self, tensor: Tensor) -> Affine:
        if tensor not in self._known:
            width = self.width(tensor)
            found = self._derived(self._body.nodes[tensor.node], tensor.port, width)
            self._known[tensor] = found or Affine({tensor: np.eye(width, dtype="f")}, np.zeros(width, "f"))
        return self._known[tensor]

    def width(self, tensor: Tensor) -> int:
        shape = self._shapes[tensor]
        if shape is None or len(shape) != 2 or shape[1] is None:
            raise LookupError(tensor)
        return shape[1]

    def _derived(self, node: Node, port: int, width: int) -> Affine | None:
        values = [self._body.constant(tensor) for tensor in node.inputs]
        variable = [tensor for tensor, value in zip(node.inputs, values, strict=True) if value is None]
        if node.op == "MatMul" and values[1] is not None and not node.attr("transpose_a"):
            return self[node.inputs[0]].times(values[1].T if node.attr("transpose_b") else values[1])
        if node.op == "ConcatV2" and values[-1] in (1, -1) and variable == node.inputs[:-1]:
            return self._joined(variable, width)
        if node.op in _CUTS and variable == [node.inputs[_CUTS[node.op]]]:
            return self._cut(node, port, variable[0], values)
        if node.op not in ("Add", "AddV2", "BiasAdd", "Sub", "Mul") or not variable:
            return None
        rows = [None if value is None else _row(value, width) for value in values]
        if sum(row is not None for row in rows) + sum(self.width(tensor) == width for tensor in variable) < 2:
            return None
        if node.op == "Mul":
            return next((self[variable[0]].scaled(row) for row in rows if row is not None), None)
        left, right = (self[x] if row is None else Affine({}, row) for x, row in zip(node.inputs, rows, strict=True))
        return left.plus(right.scaled(-1) if node.op == "Sub" else right)

    def _joined(self, parts: list[Tensor], width: int) -> Affine:
        total, start = Affine({}, np.zeros(width, "f")), 0
        for part in parts:
            total = total.plus(self[part].times(np.eye(self.width(part), width, start, dtype="f")))
            start += self.width(part)
        return total

    def _cut(self, node: Node, port: int, whole: Tensor, values: list[Array | None]) -> Affine | None:
        """Run the op on a matrix of its own places, to see which it picks."""
        if node.op == "StridedSlice" and not node.attr("begin_mask") & node.attr("end_mask") & 1:
            return None
        places = np.arange(2 * self.width(whole), dtype="f").reshape(2, -1)
        results = evaluate(node, [places if value is None else value for value in values])
        if not results or results[port].ndim != 2 or len(results[port]) != 2 or results[port][0, 0] >= places[1, 0]:
            return None
        return self[whole].columns(results[port][0].astype(int))


def _row(value: Array, width: int) -> Array | None:
    """A constant as one row, if all its rows are the same."""
    rows = np.atleast_2d(value)
    return np.broadcast_to(rows[0], width) if rows.ndim == 2 and (rows == rows[0]).all() else None
