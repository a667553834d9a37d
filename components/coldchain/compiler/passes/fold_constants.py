"""Replace each stateless op whose inputs are all constant by its result.

An op is left alone if its result would be large and larger than its inputs, as with a broadcast or a fill, or if
TensorFlow rejects its inputs: it may sit in a branch that never runs.
"""

import math
from collections import Counter

import numpy as np
import tensorflow as tf

from coldchain.compiler.graph.evaluate import evaluate
from coldchain.compiler.graph.graphdef import is_stateful
from coldchain.compiler.graph.model import Body, Graph
from coldchain.compiler.graph.node import Node, Tensor
from coldchain.compiler.graph.shapes import Shapes
from coldchain.runtimes.arrays import Array

MAX_GROWTH_BYTES = 1 << 20
_NEVER = frozenset({"Switch", "Merge", "Enter", "Exit", "NextIteration", "LoopCond", "PlaceholderWithDefault"})
_SAME_SIZE = frozenset({"Identity", "Reshape", "Squeeze", "ExpandDims", "Transpose", "Neg", "Sqrt", "Rsqrt", "Square"})
_NEVER_GROW = frozenset({"StridedSlice", "Slice", "Pack", "ConcatV2", "Cast", "Split", "Unpack", "Shape"})
_BROADCAST = frozenset({"Add", "AddV2", "Sub", "Mul", "RealDiv", "Maximum", "Minimum", "Pow"})


def fold_constants(graph: Graph) -> bool:
    return any([_fold(graph, body) for body in graph.bodies()])  # noqa: C419 - every body must be visited


def _fold(graph: Graph, body: Body) -> bool:
    boundary = body.boundary
    readers = Counter(tensor.node for node in body for tensor in node.inputs)
    moved: dict[Tensor, Tensor] = {}
    changed = False
    for node in body.in_order():
        node.inputs = [moved.get(tensor, tensor) for tensor in node.inputs]
        sources = [body.nodes[tensor.node] for tensor in node.inputs]
        values = [source.value for source in sources if source.value is not None]
        if not sources or len(values) < len(sources) or node.name in boundary or not _is_pure(node, graph):
            continue
        # An input that something else reads stays in the graph, so its size does not pay for the result.
        allowance = MAX_GROWTH_BYTES + sum(
            s.value.nbytes for s in sources if s.value is not None and readers[s.name] <= 1
        )
        if _expected_bytes(graph, node, sources, values) > allowance:
            continue
        results = evaluate(node, values)
        if results is None or sum(result.nbytes for result in results) > allowance:
            continue
        # The result belongs to the same TF1 frame or branch as the constants that it came from.
        node.after = sorted({*node.after, *(name for source in sources for name in source.after)})
        for port, result in enumerate(results[1:], start=1):
            moved[Tensor(node.name, port)] = extra = body.add_constant(f"{node.name}/{port}", result)
            body.nodes[extra.node].after = list(node.after)
        node.become_constant(results[0])
        changed = True
    body.redirect(moved)
    return changed


def _is_pure(node: Node, graph: Graph) -> bool:
    if node.op in _NEVER or node.functions() or is_stateful(node, graph):
        return False
    dtypes = [dtype for _, dtype in node.outputs()]
    return bool(dtypes) and not any(dtype in (tf.variant, tf.resource) or dtype.is_quantized for dtype in dtypes)


def _expected_bytes(graph: Graph, node: Node, sources: list[Node], values: list[Array]) -> int:
    """The size of the result, found before any memory is spent on it. Zero if only running the op can tell."""
    if node.op in _SAME_SIZE:
        return values[0].nbytes
    if node.op in _NEVER_GROW:
        return 0
    try:
        if node.op in _BROADCAST:
            return math.prod(np.broadcast_shapes(*(value.shape for value in values))) * values[0].itemsize
        alone = Body({item.name: item.copy() for item in [*sources, node]})
        for item in alone:
            item.after = []
        shapes = Shapes(graph, alone)
        sizes = [(shapes[Tensor(node.name, port)], dtype.size) for port, (_, dtype) in enumerate(node.outputs())]
    except ValueError:
        return 0
    return sum(math.prod(size or 0 for size in shape) * width for shape, width in sizes if shape is not None)
