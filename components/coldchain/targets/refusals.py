"""Telling the user which ops a target lacks, where in the model they are, and what to do."""

from collections import defaultdict
from collections.abc import Collection

from coldchain.graph.model import Graph
from coldchain.graph.node import Node
from coldchain_registry.errors import Refused

_MOST_NAMED = 3
_MOST_OPS = 12


class LacksOps(Refused):
    """No change of shapes would help."""


def require_ops(graph: Graph, runtime: str, lacking: Collection[str], advice: str = "") -> None:
    """Refuse a graph that holds any of the ops in `lacking`."""
    layers: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for node in graph.nodes():
        if node.op in lacking:
            layers[node.op][node.name.rpartition("/")[0] or node.name] = None
    if not layers:
        return
    lines = [f"{op}, in {_some(list(names))}" for op, names in list(layers.items())[:_MOST_OPS]]
    if len(layers) > _MOST_OPS:
        lines.append(f"and {len(layers) - _MOST_OPS} other ops")
    ways_out = [_cut(graph, lacking), advice, "Or leave this target out: graphdef runs the whole model."]
    raise LacksOps("\n  ".join([f"{runtime} lacks ops that the model uses.", *lines, *filter(None, ways_out)]))


def require_distinct_names(graph: Graph, runtime: str) -> None:
    """For a format in which inputs and outputs share one set of names."""
    if shared := sorted(graph.contract.inputs.keys() & graph.contract.outputs.keys()):
        raise LacksOps(
            f'"{shared[0]}" is the name of an input and of an output, and in {runtime} a name means one tensor.\n'
            f"  Rename the output, with --output result={shared[0]}."
        )


def _cut(graph: Graph, lacking: Collection[str]) -> str:
    """Suggest cutting off the side of these ops that holds fewer of the model's weights."""
    body = graph.main

    def holds(node: Node) -> bool:
        return node.op in lacking or any(holds(inner) for name in node.functions() for inner in graph.functions[name])

    def weights(names: set[str]) -> int:
        values = (body.nodes[tensor.node].value for name in names for tensor in body.nodes[name].inputs)
        return sum(value.size for value in values if value is not None and value.dtype.kind == "f")

    culprits = [node.name for node in body if holds(node)]
    if weights(body.ancestors(culprits)) <= weights(body.descendants(culprits)):
        return "Do that preprocessing outside the model, and cut the graph after it with --input NAME=TENSOR."
    return "Do that postprocessing outside the model, and cut the graph before it with --output NAME=TENSOR."


def _some(names: list[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")
