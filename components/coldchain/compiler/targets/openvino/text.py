"""Looking up and comparing text in OpenVINO, which can only take a string apart into its bytes.

Where text is only moved about, looked up in tables and compared with constants, all that matters is which of the
model's own strings it is. So each string becomes its number among those, or 0, and every op on text one on int32.
"""

from typing import Any

import numpy as np
import tensorflow as tf

from coldchain.compiler.graph.model import Body, Graph, reachable
from coldchain.compiler.graph.node import Node, Tensor, op_set
from coldchain.compiler.graph.shapes import Shapes
from coldchain.compiler.passes.lowering.prepare import lower
from coldchain.compiler.passes.lowering.rules import build
from coldchain.compiler.passes.lowering.string_tables import string_tables
from coldchain.compiler.targets.openvino.converter import TEXT_PARTS
from coldchain.compiler.targets.refusals import refuse_nodes, require_ops
from coldchain.runtimes.arrays import Array
from coldchain_registry.bundle import TensorSpec

_NUMBER_OF = "StringToNumber"
"""Stands for "the number of this string" until text has become numbers. OpenVINO has no such op of its own."""
_COMPARING = frozenset({"Equal", "NotEqual", _NUMBER_OF})
_ON_NUMBERS_TOO = _COMPARING | op_set("""
    BroadcastTo ConcatV2 Const ExpandDims Fill GatherNd GatherV2 Identity Pack Placeholder Reshape Select SelectV2 Shape
    Size Slice SparseFillEmptyRows SparseToDense Split SplitV Squeeze StridedSlice Tile Transpose Unpack
""")
_SAFE_ON_TEXT = op_set("Const ExpandDims GatherV2 Identity Placeholder Reshape Shape Size Squeeze")
"""OpenVINO takes some others, such as ConcatV2, and corrupts the caller's memory with them."""
_MOST_BYTES = 4096
_LARGEST_TABLE = 1 << 26


def text_as_numbers(graph: Graph) -> None:
    """In the graph and its contract, each input that is read in this way becomes its `TEXT_PARTS`."""
    if not any(_holds_text(node) for node in graph.nodes()):
        return
    require_ops(graph, "OpenVINO", [_NUMBER_OF])
    words = _Words(
        {word for node in graph.nodes() if node.value is not None and _holds_text(node) for word in node.value.flat}
    )
    lower(graph, string_tables(words.search))
    inside = [node for body in graph.functions.values() for node in body if _needs_numbers(body, node)]
    refuse_nodes(graph, "OpenVINO", inside, "It takes text only outside loops and branches.")
    body = graph.main
    nodes = _connected(body, [node for node in body if _needs_numbers(body, node)])
    refuse_nodes(graph, "OpenVINO", _obstacles(body, nodes, words))
    texts = {name: spec for name, spec in graph.contract.inputs.items() if Tensor.parse(spec.tensor).node in nodes}
    for node in nodes.values():
        if node.value is not None:
            node.become_constant(words.numbers(node.value))
        elif node.name in body.outputs:
            table = body.add_constant(f"{node.name}/words", np.array([b"", *words.sorted], object))
            picking = [table, node.inputs[0], body.add_constant(f"{node.name}/axis", np.int32(0))]
            types = {"Tparams": tf.string, "Tindices": tf.int32, "Taxis": tf.int32}
            node.inputs = [body.add("GatherV2", f"{node.name}/text", picking, **types).output]
        elif node.op == _NUMBER_OF:
            node.become("Identity", node.inputs, T=tf.int32)
        else:
            node.set(**{key: tf.int32 for key in ("T", "Tparams", "dtype") if node.attr(key) == tf.string})
    for name, spec in texts.items():
        _take_apart(graph, name, spec, words)


class _Words:
    """The strings that a model holds, numbered from 1 in the order of a hash of their bytes."""

    def __init__(self, words: set[bytes]) -> None:
        self.width = max(map(len, words), default=0) + 1  # so a longer text is unlike them all
        self.fit = self.width <= _MOST_BYTES and len(words) * self.width <= _LARGEST_TABLE
        self.buckets = max(len(words), 1) | 1
        # float32 holds the weighted sum of the bytes exactly, and float16 the weights.
        self.weights = np.random.default_rng(0).integers(1, max(2, min(2048, 2**16 // self.width)), self.width)
        self.sorted = sorted(words or {b""}, key=lambda word: (self._bucket(word), word))
        self._numbers = {word: number for number, word in enumerate(self.sorted, 1)}

    def numbers(self, text: Array) -> Array:
        return np.array([self._numbers[word] for word in text.flat], np.int32).reshape(text.shape)

    def search(self, keys: Array, queries: Any) -> Any:
        """A `Search`: a table from the numbers of strings to their places among `keys`."""
        places = np.zeros(len(self.sorted) + 1, np.int32)
        places[self.numbers(keys)] = np.arange(len(keys)) + 1
        return tf.gather(places, tf.reshape(tf.strings.to_number(queries, tf.int32), [-1]))

    def recognise(self, begins: Any, ends: Any, symbols: Any) -> Any:
        """TensorFlow code for the number of each string. It compares with the few words of the same hash."""
        buckets = np.array([self._bucket(word) for word in self.sorted])
        count = int(np.bincount(buckets).max())
        firsts = np.minimum(np.searchsorted(buckets, np.arange(self.buckets)), len(buckets) - count).astype(np.int32)
        table = np.zeros((len(buckets), self.width), np.int32)
        for row, word in zip(table, self.sorted, strict=True):
            row[: len(word)] = _raised(word)

        places = tf.reshape(begins, [-1, 1]) + np.arange(self.width, dtype=np.int32)
        within = tf.cast(places < tf.reshape(ends, [-1, 1]), tf.int32)
        text = tf.cast(tf.gather(tf.concat([[0], symbols + 1], 0), (places + 1) * within), tf.float32)
        bucket = tf.cast(text @ self.weights[:, None].astype(np.float32), tf.int32) % self.buckets
        candidates = tf.gather(firsts, bucket) + np.arange(count, dtype=np.int32)
        distance = tf.reduce_sum(tf.abs(tf.cast(tf.gather(table, candidates), tf.float32) - text[:, None]), 2)
        numbers = tf.reduce_sum(tf.cast(distance < 0.5, tf.int32) * (candidates + 1), 1)
        return tf.ensure_shape(tf.reshape(numbers, tf.shape(begins)), begins.shape)

    def _bucket(self, word: bytes) -> int:
        return int(_raised(word) @ self.weights[: len(word)]) % self.buckets


def _raised(word: bytes) -> Array:
    """Its bytes plus one, so that zero can pad it."""
    return np.frombuffer(word, np.uint8).astype(np.int64) + 1


def _holds_text(node: Node) -> bool:
    return any(dtype == tf.string for _, dtype in node.outputs())


def _needs_numbers(body: Body, node: Node) -> bool:
    return node.op in _ON_NUMBERS_TOO - _SAFE_ON_TEXT and any(body.dtype(x) == tf.string for x in node.inputs)


def _connected(body: Body, starts: list[Node]) -> dict[str, Node]:
    """The nodes that are joined to these by text, in either direction."""
    consumers = body.consumers()

    def neighbours(name: str) -> list[str]:
        givers = [x.node for x in body.nodes[name].inputs if body.dtype(x) == tf.string]
        takers = [n.name for n in consumers[name] for x in n.inputs if x.node == name and body.dtype(x) == tf.string]
        return givers + takers

    found = reachable([node.name for node in starts], neighbours)
    return {node.name: node for node in body if node.name in found}


def _obstacles(body: Body, nodes: dict[str, Node], words: _Words) -> list[Node]:
    """The nodes for which it matters what a string is that the model does not hold."""
    if others := [node for node in nodes.values() if node.op not in _ON_NUMBERS_TOO]:
        return others
    consumers = body.consumers()
    given = reachable(
        nodes.keys() & body.inputs, lambda name: [n.name for n in consumers[name] if _holds_text(body.nodes[name])]
    )
    given = {name for name in given if _holds_text(body.nodes[name])}
    needing = [node for node in nodes.values() if _needs_numbers(body, node)]
    if (given and not words.fit) or not given.isdisjoint(body.outputs):
        return needing
    return [node for node in needing if node.op in _COMPARING and sum(x.node in given for x in node.inputs) > 1]


def _take_apart(graph: Graph, name: str, spec: TensorSpec, words: _Words) -> None:
    body = graph.main
    whole = body.nodes[Tensor.parse(spec.tensor).node]
    parts = {
        f"{name}/{part}": body.add("Placeholder", f"{whole.name}/{part}", dtype=tf.int32, shape=tf.TensorShape(shape))
        for part, shape in zip(TEXT_PARTS, (spec.shape, spec.shape, (None,)), strict=True)
    }
    given = [node.output for node in parts.values()]
    numbers = build(graph, body, whole.name, words.recognise, given, Shapes(graph))
    whole.become("Identity", numbers, T=tf.int32)
    body.inputs = [item for item in body.inputs if item != whole.name] + [node.name for node in parts.values()]
    inputs = {key: item for key, item in graph.contract.inputs.items() if key != name}
    inputs |= {key: TensorSpec(tensor=str(n.output), dtype="int32", shape=n.attr("shape")) for key, n in parts.items()}
    graph.contract = graph.contract.model_copy(update={"inputs": inputs})
