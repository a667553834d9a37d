"""Handing a lowered graph to a converter in the worker."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from coldchain.graph.graphdef import require_within_limit, to_graph_def
from coldchain.graph.model import Graph
from coldchain.job import Machine
from coldchain.targets.refusals import require_ops
from coldchain.targets.worker import in_worker
from coldchain_registry.errors import Refused


def run_converter(
    converter: Callable[..., Any],
    graph: Graph,
    file: Path,
    *options: Any,
    runtime: str,
    machine: Machine,
    advice: str = "",
) -> None:
    """Call `converter(graph_file, contract, file, *options)`, which returns None or a `Failure`."""
    require_within_limit(graph.weight_bytes())
    with tempfile.TemporaryDirectory(prefix="coldchain-") as scratch:
        lowered = Path(scratch, "lowered.pb")
        lowered.write_bytes(to_graph_def(graph).SerializeToString(deterministic=True))
        arguments = (str(lowered), graph.contract.model_dump(), str(file.absolute()), *options)
        failure = in_worker(converter, *arguments, what=f"{runtime}'s converter", machine=machine)
    if failure:
        require_ops(graph, runtime, failure["lacking"], advice)
        raise Refused(f"{runtime} cannot take it: {failure['message']}")
