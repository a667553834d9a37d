"""Write an Einsum of two tensors as transposes, reshapes and one matrix product, which every runtime does faster.

It is left alone if a rank is unknown, or if a label repeats in one operand.
"""

import math
import string
from typing import Any

import tensorflow as tf

from coldchain.compiler.graph.fragments import sizes_of
from coldchain.compiler.graph.model import Graph
from coldchain.compiler.graph.node import Node
from coldchain.compiler.passes.lowering.rules import apply_rules


def matmul_for_einsum(graph: Graph) -> bool:
    return apply_rules(graph, {"Einsum": _einsum})


def _einsum(node: Node, *operands: Any) -> Any:
    if any(operand.shape.rank is None for operand in operands):
        return None
    *terms, result = _spelled_out(node.attr("equation"), [operand.shape.rank for operand in operands])
    if any(len(set(term)) < len(term) for term in [*terms, result]):
        return None
    summed = [
        _sum_unshared_labels(operand, term, result + "".join(terms[:i] + terms[i + 1 :]))
        for i, (operand, term) in enumerate(zip(operands, terms, strict=True))
    ]
    if len(summed) == 1:
        return _arranged(*summed[0], result)
    (left, left_term), (right, right_term) = summed
    first_free = next((label for label in result if (label in left_term) != (label in right_term)), None)
    if first_free is not None and first_free in right_term:
        return _product(right, right_term, left, left_term, result)
    return _product(left, left_term, right, right_term, result)


def _spelled_out(equation: str, ranks: list[int]) -> list[str]:
    """The operands' terms and the result's, with unused letters in the place of each ellipsis."""
    given, _, result = equation.partition("->")
    terms = given.split(",")
    spare = "".join(letter for letter in string.ascii_letters if letter not in equation)
    hidden = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=True)]
    most = max(hidden)
    spelled = [term.replace("...", spare[most - count : most]) for term, count in zip(terms, hidden, strict=True)]
    return [*spelled, result.replace("...", spare[:most])]


def _sum_unshared_labels(operand: Any, term: str, elsewhere: str) -> tuple[Any, str]:
    axes = [axis for axis, label in enumerate(term) if label not in elsewhere]
    return tf.reduce_sum(operand, axes) if axes else operand, "".join(label for label in term if label in elsewhere)


def _arranged(operand: Any, term: str, wanted: str) -> Any:
    return operand if term == wanted else tf.transpose(operand, [term.index(label) for label in wanted])


def _product(left: Any, left_term: str, right: Any, right_term: str, result: str) -> Any:
    batch = "".join(label for label in result if label in left_term and label in right_term)
    rows = "".join(label for label in result if label not in right_term)
    columns = "".join(label for label in result if label not in left_term)
    inner = "".join(label for label in left_term if label not in result)
    # With no batch axes the rows need no folding, as the product broadcasts over them.
    left_groups = [*batch, rows, inner] if batch or not rows else [*rows, inner]
    left, left_sizes = _grouped(left, left_term, left_groups)
    right, right_sizes = _grouped(right, right_term, [*batch, inner, columns])
    if left.shape.rank == 1:
        left = left[None]
    product = tf.matmul(left, right) if left.shape.rank == 2 else tf.raw_ops.BatchMatMulV2(x=left, y=right)
    if len(columns) != 1 or not rows or product.shape.rank != len(batch + rows + columns):
        leading = sizes_of(product)[: len(batch)]
        product = tf.reshape(product, [*leading, *map(left_sizes.get, rows), *map(right_sizes.get, columns)])
    return _arranged(product, batch + rows + columns, result)


def _grouped(operand: Any, term: str, groups: list[str]) -> tuple[Any, dict[str, Any]]:
    """`operand` with one axis for each group of labels, and the size of each label."""
    sizes = dict(zip(term, sizes_of(operand), strict=True))
    operand = _arranged(operand, term, "".join(groups))
    if any(len(group) != 1 for group in groups):
        folded = [sizes[group] if len(group) == 1 else math.prod(sizes[label] for label in group) for group in groups]
        operand = tf.reshape(operand, folded)
    return operand, sizes
