"""The frozen graph as the freeze stage hands it to the convert stage, before any rewrite for one runtime's sake.

The weights are in a file of their own, and are mapped from disk when the graph is read. In graph.pb each of them is a
Placeholder with its type, its shape and its offset in that file.
"""

from pathlib import Path

import tensorflow as tf

from coldchain.compiler.graph.graphdef import from_graph_def, to_graph_def
from coldchain.compiler.graph.model import Graph
from coldchain.compiler.graph.weights import Stored, is_weight, mapped, store
from coldchain_registry.bundle import Contract

_GRAPH_FILE, _WEIGHTS_FILE = "graph.pb", "weights.bin"


def move_weights(graph: Graph, folder: Path) -> None:
    """Move the weights out of `graph` and into the folder."""
    folder.mkdir(exist_ok=True)
    nodes = list(graph.nodes())
    weights = {number: node.value for number, node in enumerate(nodes) if is_weight(node.value)}
    for number, place in store(weights, folder / _WEIGHTS_FILE).items():
        dtype, shape = nodes[number].attr("dtype"), tf.TensorShape(place.shape)
        nodes[number].become("Placeholder", [], dtype=dtype, shape=shape, weights_offset=place.offset)


def with_weights(bare: Graph, folder: Path) -> Graph:
    """A copy of a graph whose weights were moved, with those mapped from the folder."""
    graph = bare.copy()
    nodes = [node for node in graph.nodes() if "weights_offset" in node.attrs]
    places = {
        number: Stored(
            file=folder / _WEIGHTS_FILE,
            offset=node.attr("weights_offset"),
            dtype=node.attr("dtype").name,
            shape=node.attr("shape"),
        )
        for number, node in enumerate(nodes)
    }
    for number, value in mapped(places).items():
        nodes[number].become_constant(value)
    return graph


def write_handover(bare: Graph, folder: Path) -> None:
    """Write a graph beside its moved weights."""
    (folder / _GRAPH_FILE).write_bytes(to_graph_def(bare).SerializeToString(deterministic=True))
    bare.contract.write(folder)


def read_handover(folder: Path) -> Graph:
    graph_def = tf.compat.v1.GraphDef.FromString((folder / _GRAPH_FILE).read_bytes())
    return with_weights(from_graph_def(graph_def, Contract.read(folder)), folder)
