"""Look strings up in a frozen table without hashing them, for targets that lack the hash or cannot gather strings.

A frozen table compares a column of queries with a few candidate keys, and takes the largest of `(candidate + 1) *
matched`. This pass recognises that by its form, makes sure on every key that the result is the key's place plus one,
and hands the search to the target. A hash that picks an out-of-vocabulary bucket is part of the answer, and stays.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from coldchain.compiler.graph.evaluate import computed
from coldchain.compiler.graph.matching import operands
from coldchain.compiler.graph.model import Body, Graph
from coldchain.compiler.graph.node import Node, Tensor
from coldchain.compiler.graph.shapes import nodes_with_shapes
from coldchain.compiler.passes.lowering.rules import build
from coldchain.runtimes.arrays import Array

Search = Callable[[Array, Any], Any]
"""Takes the keys and a column of queries. Gives each query's place among the keys plus one, or zero, as int32."""


def scan_keys(keys: Array, queries: Any) -> Any:
    """Compare each query with every key. The cost grows with the size of the table."""
    matches = tf.equal(queries, tf.constant(keys[None], tf.string))
    return tf.reduce_max(tf.cast(matches, tf.int32) * np.arange(1, len(keys) + 1, dtype=np.int32), axis=1)


def string_tables(search: Search) -> Callable[[Graph], bool]:
    def search_tables(graph: Graph) -> bool:
        changed = False
        for body, node, shapes in nodes_with_shapes(graph):
            if node.op == "Max" and (table := _table(graph, body, node)):
                keys, queries = table
                places = build(graph, body, node.name, partial(search, keys), [queries], shapes)
                node.become("Identity", places, T=tf.int32)
                changed = True
        return changed

    return search_tables


def _table(graph: Graph, body: Body, largest: Node) -> tuple[Array, Tensor] | None:
    for factor in operands(body, largest.inputs[0], "Mul"):
        compared = [side for match in operands(body, factor, "Cast") for side in operands(body, match, "Equal")]
        for candidates, queries in (compared, compared[::-1]) if compared else ():
            gathered = operands(body, candidates, "GatherV2")
            keys = body.constant(gathered[0]) if gathered else None
            if keys is None or keys.dtype != object or keys.ndim != 1:
                continue
            places = computed(graph, body, {queries: keys[:, None]}, [largest.output])
            if places and places[0].dtype == np.int32 and np.array_equal(places[0], np.arange(len(keys)) + 1):
                return keys, queries
    return None
