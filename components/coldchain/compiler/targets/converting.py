"""Handing a lowered graph to a converter in the worker."""

import tempfile
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import tensorflow as tf

from coldchain.compiler.graph import graphdef
from coldchain.compiler.graph.graphdef import require_within_limit, to_skeleton
from coldchain.compiler.graph.model import Body, Graph
from coldchain.compiler.graph.node import Node
from coldchain.compiler.graph.weights import heaviest, is_weight, on_disk
from coldchain.compiler.passes.fold_constants import MAX_GROWTH_BYTES
from coldchain.compiler.passes.lowering.decompositions import DECOMPOSITIONS, decompositions_for
from coldchain.compiler.targets import Lowered
from coldchain.compiler.targets.domain.tested_ops import RANDOM_OPS, STRUCTURAL_OPS, TESTED_OPS
from coldchain.compiler.targets.refusals import require_ops
from coldchain.compiler.targets.worker import in_worker
from coldchain.config.job import Machine
from coldchain_registry.errors import Refused

_MOST_TRIES = 5


def run_converter(
    converter: Callable[..., Any],
    graph: Graph,
    file: Path,
    *options: Any,
    runtime: str,
    machine: Machine,
    advice: str = "",
    trusted: Collection[str] = (),
    whole: bool = False,
) -> None:
    """Call `converter(lowered, file, *options)`, which returns None or a `Failure`. With `whole`, no weight is apart.

    Ops that it blames are rewritten in `graph` if they have a decomposition, and then it tries again. An op that
    it takes is still refused unless it is tested or `trusted`.
    """
    untested = graph.op_counts().keys() - TESTED_OPS - STRUCTURAL_OPS - RANDOM_OPS - set(trusted)
    if any(node.op in untested and _reads_text(body, node) for body in graph.bodies() for node in body):
        require_ops(graph, runtime, untested, advice)  # no converter has those, and some fail on them obscurely
    with tempfile.TemporaryDirectory(prefix="coldchain-") as scratch:
        for _ in range(_MOST_TRIES):
            arguments = (_handed_over(graph, Path(scratch), runtime, whole), file, *options)
            if not (failure := in_worker(converter, *arguments, what=f"{runtime}'s converter", machine=machine)):
                untested = graph.op_counts().keys() - TESTED_OPS - STRUCTURAL_OPS - RANDOM_OPS - set(trusted)
                return require_ops(
                    graph, runtime, untested, "Coldchain cannot vouch for what its converter makes of them."
                )
            if not decompositions_for(*DECOMPOSITIONS.keys() & failure.lacking)(graph):
                break
            graph.prune()
    require_ops(graph, runtime, failure.lacking, advice)
    raise Refused(f"{runtime} cannot take it: {failure.message}")


def _handed_over(graph: Graph, folder: Path, runtime: str, whole: bool) -> Lowered:
    graph = graph.copy()
    consumers = graph.main.consumers()
    weights = {node.name: node.value for node in graph.main if is_weight(node.value) and not whole}
    tied = [name for name in weights if len(consumers[name]) > 1 and weights[name].nbytes > MAX_GROWTH_BYTES]
    apart = {name: weights[name] for name in [*heaviest(weights), *tied]}
    for name, value in apart.items():
        node = graph.main.nodes[name]
        node.become("Placeholder", [], dtype=node.attr("dtype"), shape=tf.TensorShape(value.shape))
    require_within_limit(graph.weight_bytes(), f"what {runtime}'s converter reads of loops and branches")
    to_skeleton(graph).write(file := folder / "lowered.pb")
    stored = on_disk(apart, folder / "weights.bin")
    return Lowered(file=file, contract=graph.contract, weights=stored, largest_file=graphdef.LARGEST_FILE_BYTES)


def _reads_text(body: Body, node: Node) -> bool:
    return any(body.dtype(tensor).name == "string" for tensor in node.inputs)
