"""Splitting a model in two: a front that stays in TensorFlow, and the rest, which a target runs."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass

import tensorflow as tf

from coldchain.compiler.graph.inputs_outputs import cut
from coldchain.compiler.graph.model import Body, Graph
from coldchain.compiler.graph.node import Node, Tensor
from coldchain.compiler.graph.shapes import Shapes
from coldchain_registry.bundle import Contract, TensorSpec

_LAYER_OPS = ("MatMul", "Conv2D", "Conv3D", "DepthwiseConv2dNative", "Einsum")
_NOT_A_LAYER_NAME = re.compile(r"[A-Z].*|(inner|map|while|cond|strided_slice|concat|stack|add|mul|sub)(_\d+)?")


@dataclass(frozen=True)
class Split:
    front: Graph
    """It takes the model's inputs, and gives every input of `rest`."""
    rest: Graph


def smallest_front(graph: Graph, names: Collection[str]) -> set[str] | None:
    """The nodes that must stay in TensorFlow with those in `names`, or None if a layer is among them.

    Text, lists and other values that no target takes in stay in the front for as long as they are passed on.
    """
    body = graph.main
    front, size = body.ancestors(names), 0
    while size != len(front):
        size = len(front)
        for node in body.in_order():
            handed = (x for x in node.inputs if x.node in front and body.constant(x) is None)
            if node.name not in body.outputs and any(not _is_plain(body.dtype(x)) for x in handed):
                front |= body.ancestors([node.name])
    return None if any(_is_layer(graph, body.nodes[name]) for name in front) else front - set(body.outputs)


def _is_plain(dtype: tf.DType) -> bool:
    return bool(dtype.is_floating or dtype.is_integer or dtype.is_bool)


def _is_layer(graph: Graph, node: Node) -> bool:
    inner = (item for name in node.functions() for item in graph.functions[name])
    return node.op.startswith(("BatchMatMul", *_LAYER_OPS)) or any(_is_layer(graph, item) for item in inner)


def split(graph: Graph, front: Collection[str]) -> Split:
    """Cut a graph whose control flow is functional. A constant that both parts read is copied."""
    body, shapes = graph.main, Shapes(graph)
    between: dict[str, TensorSpec] = {}
    for tensor in crossing(body, front):
        name = readable_name(graph, tensor, {*between, *graph.contract.outputs})
        between[name] = TensorSpec(tensor=str(tensor), dtype=body.dtype(tensor).name, shape=shapes[tensor])
    parts = Split(graph.copy(), graph.copy())
    cut(parts.front, Contract(inputs=graph.contract.inputs, outputs=between), {})
    cut(parts.rest, Contract(inputs=between, outputs=graph.contract.outputs), {})
    return parts


def crossing(body: Body, front: Collection[str]) -> list[Tensor]:
    """The inputs, and the tensors of `front` that depend on them, which the other nodes read."""
    varying = body.descendants(body.inputs)
    given = {name for name in (*front, *body.inputs) if name in varying}
    read = (x for node in body.in_order() if node.name not in given for x in node.inputs if x.node in given)
    return list(dict.fromkeys(read))


def readable_name(graph: Graph, tensor: Tensor, taken: Collection[str]) -> str:
    """That of the input, or else of the innermost layer that the tensor comes from."""
    inputs = dict(zip(graph.main.inputs, graph.contract.inputs, strict=True))
    scopes = tensor.node.split("/")
    layer = next((scope for scope in reversed(scopes) if not _NOT_A_LAYER_NAME.fullmatch(scope)), scopes[0].lower())
    stem = inputs.get(tensor.node) or layer
    return next(name for name in (stem, *(f"{stem}_{n}" for n in range(2, len(taken) + 3))) if name not in taken)


def originals(body: Body, lowered: Iterable[str]) -> set[str]:
    """The nodes that lowered ones were made from. A rewrite puts its nodes in the scope of the one that it replaces."""
    found = set()
    for name in lowered:
        while name and name not in body.nodes:
            name = name.rpartition("/")[0]
        found.add(name)
    return found - {""}
