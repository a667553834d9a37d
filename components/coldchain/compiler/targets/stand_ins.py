"""A graph as a converter gets it: with stand-ins for its heavy weights, which are put in after the conversion."""

from itertools import count
from pathlib import Path
from typing import Literal

import numpy as np
import tensorflow as tf

from coldchain.compiler.graph import graphdef
from coldchain.compiler.graph.model import Graph
from coldchain.compiler.graph.weights import heaviest, is_weight, on_disk
from coldchain.compiler.passes.fold_constants import MAX_GROWTH_BYTES
from coldchain.compiler.targets import Lowered

Apart = Literal["nowhere", "outside functions", "everywhere"]
"""Where weights may have stand-ins."""


def handed_over(graph: Graph, folder: Path, runtime: str, apart: Apart) -> Lowered:
    """Tied weights have a stand-in however light the model is, so that the converter makes no second copy of them."""
    graph, weights, tied = graph.copy(), {}, []
    bodies = {"nowhere": [], "outside functions": [graph.main], "everywhere": graph.bodies()}[apart]
    for number, body in enumerate(bodies):
        consumers = body.consumers()
        for node in body:
            if is_weight(node.value) and (body is graph.main or node.value.dtype == np.float32):
                weights[number, node.name] = node.value
                tied += [(number, node.name)] * (len(consumers[node.name]) > 1 and node.value.nbytes > MAX_GROWTH_BYTES)
    taken = {node.attr("seed2") for node in graph.nodes() if "seed2" in node.attrs}
    seeds = (seed for seed in count(1) if seed not in taken)
    inputs, seeded = {}, {}
    stored = on_disk({key: weights[key] for key in [*heaviest(weights), *tied]}, folder / "weights.bin")
    for (number, name), place in stored.items():
        body = bodies[number]
        node = body.nodes[name]
        if body is graph.main:
            inputs[name] = place
            node.become("Placeholder", [], dtype=node.attr("dtype"), shape=tf.TensorShape(place.shape))
        else:  # as an argument, it would be copied in every turn of a loop
            seeded[seed := next(seeds)] = place
            shape = body.add_constant(f"{name}/shape", np.array(place.shape, np.int32))
            node.become("RandomUniform", [shape], T=tf.int32, dtype=tf.float32, seed=seed, seed2=seed)
    graphdef.require_within_limit(graph.weight_bytes(), f"what {runtime}'s converter reads of loops and branches")
    graphdef.to_skeleton(graph).write(file := folder / "lowered.pb")
    return Lowered(
        file=file, contract=graph.contract, weights=inputs, seeded=seeded, largest_file=graphdef.LARGEST_FILE_BYTES
    )
