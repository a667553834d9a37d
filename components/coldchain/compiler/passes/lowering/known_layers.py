"""Find layer normalization and GELU, and write each in the one form that runtimes fuse into a single kernel.

Every framework spells them differently, so they are recognised by what they compute. The nodes that depend on one
tensor alone are run on test values. They are smooth functions, so two that agree on those agree everywhere.
"""

import math
from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from coldchain.compiler.graph.evaluate import computed
from coldchain.compiler.graph.matching import operands
from coldchain.compiler.graph.model import Body, Graph
from coldchain.compiler.graph.node import Node, Tensor
from coldchain.compiler.graph.shapes import Shapes
from coldchain.compiler.passes.lowering.rules import build
from coldchain.runtimes.arrays import Array

Normalize = Callable[[Array, Array, float, Any], Any]
"""Takes gamma, beta, epsilon and a tensor, and normalizes its last axis."""

_ARITHMETIC = frozenset({"Add", "AddV2", "BiasAdd", "Sub", "Mul", "RealDiv", "Neg", "Square", "SquaredDifference"})
_ROOTS = ("Rsqrt", "Sqrt")
_POLYNOMIAL = frozenset({*_ARITHMETIC, "Pow"})
_MOST_STEPS = 3
_TOLERANCE = 1e-5


def arithmetic_layer_norm(gamma: Array, beta: Array, epsilon: float, x: Any) -> Any:
    centered = x - tf.reduce_mean(x, -1, keepdims=True)
    return centered * tf.math.rsqrt(tf.reduce_mean(tf.square(centered), -1, keepdims=True) + epsilon) * gamma + beta


def rewrite_layer_norms(graph: Graph, normalize: Normalize) -> None:
    for body in graph.bodies():
        shapes, readers = Shapes(graph, body), body.consumers()
        for x in dict.fromkeys(node.inputs[0] for node in body if node.op == "Mean" and node.attr("T") == tf.float32):
            if not (shape := shapes[x]) or (shape[-1] or 0) < 2:
                continue
            region = _region(body, readers, x, {*_ARITHMETIC, *_ROOTS, "Mean", "Maximum"}, len(shape))
            if found := next(_layer_norms(graph, region, x, (1,) * (len(shape) - 2) + (-1, shape[-1])), None):
                name, gamma, beta, epsilon = found
                _replace(graph, body, name, partial(normalize, gamma, beta, epsilon), x, shapes)
    graph.prune()


def rewrite_gelus(graph: Graph) -> None:
    """Rewrite each GELU, keeping the exact one and its approximation by tanh apart: they differ by up to 5e-4."""
    values = np.linspace(-8, 8, 101, dtype=np.float32)
    expected = {op: gelu(tf.constant(values)).numpy() for op, gelu in _GELUS.items()}
    for body in graph.bodies():
        shapes, readers = Shapes(graph, body), body.consumers()
        for node in [node for node in body if node.op in _GELUS and node.attr("T") == tf.float32]:
            for x in _polynomial_sources(body, node.inputs[0]):
                region = _region(body, readers, x, _POLYNOMIAL, 0, also=node)
                for name in sorted(region.descendants([node.name])) if node.name in region.nodes else ():
                    found = computed(graph, region, {x: values}, [Tensor(name)])
                    if found and _agree(found[0], expected[node.op]):
                        _replace(graph, body, name, _GELUS[node.op], x, shapes)
    graph.prune()


def _exact_gelu(x: Any) -> Any:
    return x * (tf.math.erf(x / math.sqrt(2)) + 1) * 0.5


def _tanh_gelu(x: Any) -> Any:
    return x * 0.5 * (tf.tanh((x + tf.pow(x, 3.0) * 0.044715) * math.sqrt(2 / math.pi)) + 1)


_GELUS = {"Erf": _exact_gelu, "Erfc": _exact_gelu, "Tanh": _tanh_gelu}


def _polynomial_sources(body: Body, tensor: Tensor) -> list[Tensor]:
    """The tensors a few steps back of which `tensor` may be a polynomial."""
    found: dict[Tensor, None] = {}
    last = [tensor]
    for _ in range(_MOST_STEPS):
        last = [x for item in last for x in operands(body, item, *_POLYNOMIAL) if body.constant(x) is None]
        found |= dict.fromkeys(last)
    return list(found)


def _region(
    body: Body, readers: dict[str, list[Node]], x: Tensor, ops: Collection[str], rank: int, also: Node | None = None
) -> Body:
    """`also` and the nodes of `ops` that depend on `x` alone and treat every row alike, or at rank 0 every element."""
    region = Body({x.node: Node(x.node, "Placeholder")})
    inside, pending = {x}, list(readers[x.node])
    while pending:
        node = pending.pop()
        others = [body.nodes[tensor.node] for tensor in node.inputs if tensor not in inside]
        wanted = node.op in ops or node is also
        if not wanted or node.output in inside or any(other.value is None for other in others):
            continue
        values = [other.value for other in others if other.value is not None]
        if node.op == "Mean":
            fits = node.attr("keep_dims") and values[0].ravel().tolist() in ([-1], [rank - 1])
        else:
            fits = all(value.ndim <= rank and value.shape[-1:] in ((), (value.size,)) for value in values)
        if fits and node.attr("data_format") != "NCHW":
            region.nodes |= {item.name: item.copy() for item in (*others, node)}
            inside.add(node.output)
            pending += readers[node.name]
    return region


def _layer_norms(
    graph: Graph, region: Body, x: Tensor, shape: tuple[Any, ...]
) -> Iterator[tuple[str, Array, Array, float]]:
    """Each node that is a layer norm of `x`, with its gamma, beta and epsilon. The last comes first."""
    roots = [node for node in region if node.op in _ROOTS]
    if len(roots) != 1:
        return
    added = [region.constant(tensor) for tensor in operands(region, roots[0].inputs[0], "AddV2", "Add")]
    epsilon = next((value.item() for value in added if value is not None and value.size == 1), 0)
    floors = [node for node in region if node.op == "Maximum"]
    # The one kink that is allowed keeps a variance from going below zero.
    kinked = region.descendants(
        node.name
        for node in floors
        if node.name not in region.ancestors([roots[0].name]) or np.any(region.constant(node.inputs[1]) != 0)
    )
    if epsilon <= 0:
        return
    random = np.random.default_rng(0)
    rows = random.normal(0.5, 1, (32, shape[-1])) * np.geomspace(1e-3, 1e3, 32)[:, None] * math.sqrt(epsilon)
    rows[0] = 0
    rows = rows.astype(np.float32).astype(float)
    normal = (rows - rows.mean(1, keepdims=True)) / np.sqrt(rows.var(1, keepdims=True) + epsilon)
    later = region.descendants([roots[0].name]) - kinked
    for node in (node for node in reversed(region.in_order()) if node.name in later):
        found = computed(graph, region, {x: rows.astype(np.float32).reshape(shape)}, [node.output])
        if found and found[0].size == rows.size:
            beta = (result := found[0].reshape(rows.shape))[0]
            gamma = ((result - beta) * normal).sum(0) / np.square(normal).sum(0)
            if _agree(result, normal * gamma + beta):
                yield node.name, gamma.astype(np.float32), beta, epsilon


def _agree(found: Array, expected: Array) -> bool:
    return found.shape == expected.shape and bool(np.abs(found - expected).max() <= _TOLERANCE * np.abs(expected).max())


def _replace(graph: Graph, body: Body, name: str, code: Callable[[Any], Any], x: Tensor, shapes: Shapes) -> None:
    body.nodes[name].become("Identity", build(graph, body, name, code, [x], shapes), T=tf.float32)
