"""The frozen graph as the freeze stage hands it to the convert stage, before any rewrite for one runtime's sake.

The weights are in a file of their own, and are mapped from disk when the graph is read. In graph.pb each of them is a
Placeholder with its type, its shape and its offset in that file.
"""

from pathlib import Path

import numpy as np
import tensorflow as tf

from coldchain.compiler.graph.graphdef import from_graph_def, to_graph_def
from coldchain.compiler.graph.model import Graph
from coldchain_registry.bundle import Contract

_GRAPH_FILE, _WEIGHTS_FILE = "graph.pb", "weights.bin"
_ALIGNMENT = 64


def write_handover(graph: Graph, folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    graph = graph.copy()
    with (folder / _WEIGHTS_FILE).open("wb") as weights:
        weights.write(bytes(_ALIGNMENT))  # an empty file cannot be mapped
        for node in graph.nodes():
            if (value := node.value) is not None and value.size > 1 and value.dtype.kind in "fiu":
                shape = tf.TensorShape(value.shape)
                node.become("Placeholder", [], dtype=node.attr("dtype"), shape=shape, weights_offset=weights.tell())
                weights.write(np.ascontiguousarray(value).data)
                weights.write(bytes(-value.nbytes % _ALIGNMENT))
    (folder / _GRAPH_FILE).write_bytes(to_graph_def(graph).SerializeToString(deterministic=True))
    graph.contract.write(folder)


def read_handover(folder: Path) -> Graph:
    graph = from_graph_def(tf.compat.v1.GraphDef.FromString((folder / _GRAPH_FILE).read_bytes()), Contract.read(folder))
    weights = np.memmap(folder / _WEIGHTS_FILE, mode="r")
    for node in graph.nodes():
        if "weights_offset" in node.attrs:
            dtype = node.attr("dtype").as_numpy_dtype
            node.become_constant(np.ndarray(node.attr("shape"), dtype, weights, node.attr("weights_offset")))
    return graph
