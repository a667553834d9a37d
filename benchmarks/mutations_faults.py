"""Faults to put into a frozen graph. Each function yields copies of the graph with one fault each."""

from collections.abc import Callable, Iterator
from itertools import combinations

import numpy as np
import tensorflow as tf

from coldchain.compiler.graph.model import Graph
from coldchain.compiler.graph.node import Node, Tensor
from coldchain.runtimes.arrays import Array

Fault = Callable[[Graph], Iterator[Graph]]


def _spread(nodes: list[Node]) -> list[Node]:
    """The first, the middle and the last."""
    return [nodes[index] for index in sorted({0, len(nodes) // 2, len(nodes) - 1})] if nodes else []


def _floats(graph: Graph, wanted: Callable[[Array], bool]) -> list[Node]:
    nodes = [node for body in graph.bodies() for node in body.in_order()]
    return [
        node
        for node in nodes
        if node.value is not None and node.value.dtype.kind == "f" and node.value.any() and wanted(node.value)
    ]


def kernels(graph: Graph) -> list[Node]:
    return _floats(graph, lambda value: value.ndim > 1 and sum(size > 1 for size in value.shape) > 1)


def _edited(graph: Graph, nodes: list[Node], edit: Callable[[Node], object]) -> Iterator[Graph]:
    for node in _spread(nodes):
        copy = graph.copy()
        edit(next(twin for original, twin in zip(graph.nodes(), copy.nodes(), strict=True) if original is node))
        yield copy


def _with_values(graph: Graph, nodes: list[Node], change: Callable[[Array], Array]) -> Iterator[Graph]:
    return _edited(
        graph,
        nodes,
        lambda node: node.become_constant(change(np.array(node.value)).astype(np.asarray(node.value).dtype)),
    )


def scaled_weights(graph: Graph) -> Iterator[Graph]:
    return _with_values(graph, kernels(graph), lambda value: value * 1.01)


def zeroed_channel(graph: Graph) -> Iterator[Graph]:
    return _with_values(
        graph,
        kernels(graph),
        lambda value: value * _all_but_one(value.shape[-1] if value.shape[-1] > 1 else value.shape[-2:], 0),
    )


def flipped_sign(graph: Graph) -> Iterator[Graph]:
    """Of a single weight."""
    return _with_values(graph, kernels(graph), lambda value: value * _all_but_one(value.shape, -1))


def dropped_bias(graph: Graph) -> Iterator[Graph]:
    biases = [
        node for node in _floats(graph, lambda value: value.ndim == 1 and value.size > 1) if _is_added(graph, node)
    ]
    return _with_values(graph, biases, np.zeros_like)


def wrong_epsilon(graph: Graph) -> Iterator[Graph]:
    """Keras's 1e-3 in place of the 1e-5 that other frameworks use, or the other way round."""

    def other(epsilon: float) -> float:
        return 1e-5 if epsilon > 1e-4 else 1e-3

    fused = [node for node in graph.main.in_order() if node.op.startswith("FusedBatchNorm")]
    yield from _edited(graph, fused, lambda node: node.set(epsilon=other(node.attr("epsilon"))))
    sums = [graph.main.nodes[node.inputs[0].node] for node in graph.main.in_order() if node.op == "Rsqrt"]
    terms = [graph.main.nodes[node.inputs[1].node] for node in sums if node.op.startswith("Add")]
    constants = [node for node in terms if node.value is not None and node.value.size == 1]
    yield from _with_values(graph, constants, lambda value: np.full_like(value, other(value.item())))


def swapped_outputs(graph: Graph) -> Iterator[Graph]:
    pairs = combinations(zip(graph.main.outputs, graph.contract.outputs.values(), strict=True), 2)
    for first, second in [(one[0], two[0]) for one, two in pairs if one[1].dtype == two[1].dtype][:3]:
        nodes = (copy := graph.copy()).main.nodes
        nodes[first].inputs, nodes[second].inputs = nodes[second].inputs, nodes[first].inputs
        yield copy


def baked_batch_size(graph: Graph) -> Iterator[Graph]:
    """Of 1 and of 2, which most of the corpus's samples have."""
    for spec in list(graph.contract.inputs.values())[:1]:
        for size in (1, 2) if spec.shape and spec.shape[0] is None and None not in spec.shape[1:] else ():
            body, given = (copy := graph.copy()).main, Tensor.parse(spec.tensor)
            shape = body.add_constant("baked/shape", np.array([size, *(spec.shape or ())[1:]], np.int32))
            body.redirect({given: Tensor("baked")})
            body.add("Reshape", "baked", [given, shape], T=tf.as_dtype(spec.dtype))
            yield copy


def _all_but_one(shape: int | tuple[int, ...], value: int) -> Array:
    factors = np.ones(shape)
    factors.flat[np.random.default_rng(0).integers(factors.size)] = value
    return factors


def _is_added(graph: Graph, constant: Node) -> bool:
    body = next(body for body in graph.bodies() if body.nodes.get(constant.name) is constant)
    added = (node.inputs[1] for node in body if node.op in ("BiasAdd", "Add", "AddV2"))
    return any(body.constant(tensor) is constant.value for tensor in added)


FAULTS: dict[str, Fault] = {
    "a weight tensor scaled by 1.01": scaled_weights,
    "a zeroed channel": zeroed_channel,
    "one weight's sign flipped": flipped_sign,
    "a dropped bias": dropped_bias,
    "a wrong batch-norm epsilon": wrong_epsilon,
    "swapped outputs": swapped_outputs,
    "a baked-in batch size": baked_batch_size,
}
