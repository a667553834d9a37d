"""NaN and infinities, for the inputs of a graph that tests for them or compares, and lets none of them get further.

What a product, an activation or a maximum makes of NaN differs from kernel to kernel, even within TensorFlow. A model
that lets NaN into those has no one answer that a variant could be held to.
"""

from collections.abc import Iterator, Mapping
from contextlib import closing

import numpy as np
import tensorflow as tf

from coldchain.compiler.checks.probes.edges.values import COMPARISONS, LOOPS, spread
from coldchain.compiler.checks.probes.synthetic.hints import MOVING, Hints
from coldchain.compiler.checks.sessions import session_of
from coldchain.compiler.graph.flow import RELAY_OPS, Place
from coldchain.compiler.graph.model import Graph
from coldchain.compiler.graph.node import Node, Tensor
from coldchain.compiler.graph.session import session_runner
from coldchain.runtimes.arrays import Arrays
from coldchain_registry.bundle import TensorSpec

_ABSORBING = frozenset({"MulNoNan", "DivNoNan", "Xlogy", "Xdivy", "Xlog1py"})
_TESTS = frozenset({*COMPARISONS, "IsNan", "IsInf", "IsFinite", "Bucketize"})
_CARRYING = frozenset({*MOVING, *_ABSORBING, "Add", "AddV2", "Sub", "Mul", "RealDiv", "Neg", "Abs"})
_INDIFFERENT = frozenset({"Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike"})
_MOST_INPUTS = 32


def non_finite_feeds(graph: Graph, hints: Hints, inputs: Mapping[str, TensorSpec], base: Arrays) -> Iterator[Arrays]:
    reads = {
        name: list(hints.reads(Place("", Tensor.parse(spec.tensor)), _carried))
        for name, spec in inputs.items()
        if spec.dtype == "float32" and base[name].size
    }
    ops = {name: {node.op for _, node, _ in found} for name, found in reads.items()}
    tested = [name for name in reads if ops[name] & (_TESTS | _ABSORBING) and not ops[name] & LOOPS][:_MOST_INPUTS]
    if not tested:
        return
    with closing(session_of(_watched(graph, [read for name in tested for read in reads[name]]))) as session:

        def is_contained(feed: Arrays) -> bool:
            try:
                session_runner(session, graph.contract)(feed)
            except tf.errors.OpError:
                return False
            return True

        for values in ([np.nan], [np.inf, -np.inf]):
            changes = ({name: spread(base[name], np.array(values), 0)} for name in tested)
            kept = {name: value for change in changes if is_contained(base | change) for name, value in change.items()}
            if kept and is_contained(base | kept):
                yield base | kept


def _carried(place: Place, node: Node, index: int) -> list[int]:
    carries = node.op in _CARRYING or node.op == "Cast"
    return [port for port, (_, dtype) in enumerate(node.outputs()) if dtype.is_floating] if carries else []


def _watched(graph: Graph, reads: list[tuple[str, Node, int]]) -> Graph:
    """A copy that raises where a value that is not finite is about to go into any other op."""
    graph = graph.copy()
    for scope, original, index in reads:
        harmless = original.op in _TESTS | _INDIFFERENT | RELAY_OPS or original.functions()
        body = graph.functions[scope] if scope else graph.main
        node = body.nodes[original.name]
        if not (harmless or _carried(Place(scope, node.inputs[index]), node, index)):
            dtype = body.dtype(node.inputs[index])
            node.inputs[index] = body.add("CheckNumerics", "finite", [node.inputs[index]], T=dtype, message="").output
    return graph
