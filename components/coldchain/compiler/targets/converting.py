"""Handing a lowered graph to a converter in the worker."""

import tempfile
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from coldchain.compiler.graph.model import Body, Graph
from coldchain.compiler.graph.node import Node
from coldchain.compiler.passes.lowering.decompositions import DECOMPOSITIONS, decompositions_for
from coldchain.compiler.targets.domain.tested_ops import RANDOM_OPS, STRUCTURAL_OPS, TESTED_OPS
from coldchain.compiler.targets.refusals import require_ops
from coldchain.compiler.targets.stand_ins import Apart, handed_over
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
    apart: Apart = "everywhere",
) -> None:
    """Call `converter(lowered, file, *options)`, which returns None or a `Failure`.

    Ops that it blames are rewritten in `graph` if they have a decomposition, and then it tries again. An op that
    it takes is still refused unless it is tested or `trusted`.
    """
    untested = graph.op_counts().keys() - TESTED_OPS - STRUCTURAL_OPS - RANDOM_OPS - set(trusted)
    if any(node.op in untested and _reads_text(body, node) for body in graph.bodies() for node in body):
        require_ops(graph, runtime, untested, advice)  # no converter has those, and some fail on them obscurely
    with tempfile.TemporaryDirectory(prefix="coldchain-") as scratch:
        for _ in range(_MOST_TRIES):
            arguments = (handed_over(graph, Path(scratch), runtime, apart), file, *options)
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


def _reads_text(body: Body, node: Node) -> bool:
    return any(body.dtype(tensor).name == "string" for tensor in node.inputs)
