"""Telling the user which ops a target lacks, where in the model they are, and what to do."""

import re
import shlex
from collections import defaultdict
from collections.abc import Collection, Sequence

from coldchain.compiler.graph.model import Graph
from coldchain.compiler.graph.node import Node, Tensor
from coldchain_registry.errors import Refused

_MOST_NAMED = 3
_MOST_OPS = 12


class LacksOps(Refused):
    """No change of shapes would help. `nodes` names those of the main graph that hold the ops."""

    def __init__(self, message: str, nodes: Collection[str] = ()) -> None:
        super().__init__(message)
        self.nodes = nodes


def require_ops(graph: Graph, runtime: str, lacking: Collection[str], advice: str = "") -> None:
    """Refuse a graph that holds any of the ops in `lacking`."""
    refuse_nodes(graph, runtime, [node for node in graph.nodes() if node.op in lacking], advice)


def refuse_nodes(graph: Graph, runtime: str, culprits: Sequence[Node], advice: str = "") -> None:
    """Does nothing if there are none."""
    layers: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for op, layer in map(_op_and_layer, culprits):
        layers[op][layer] = None
    if not layers:
        return
    lines = [f"{op}, in {_some(list(names))}" for op, names in list(layers.items())[:_MOST_OPS]]
    if len(layers) > _MOST_OPS:
        lines.append(f"and {len(layers) - _MOST_OPS} other ops")
    guilty = {id(node) for node in culprits}
    holders = [node.name for node in graph.main if any(id(inner) in guilty for inner in graph.within(node))]
    ways_out = [advice, "You can leave this target out: TensorFlow runs the whole model."]
    headline = f"{runtime} lacks ops that the model uses: {', '.join(list(layers)[:_MOST_OPS])}."
    raise LacksOps("\n  ".join([headline, *lines, *filter(None, ways_out)]), holders)


def require_distinct_names(graph: Graph, runtime: str) -> None:
    """For a format in which inputs and outputs share one set of names."""
    if shared := sorted(graph.contract.inputs.keys() & graph.contract.outputs.keys()):
        # Once one output is named, the others must be too.
        flags = [
            f"--output {shlex.quote(f'{x}_output={x}' if x in shared else f'{x}={x}')}" for x in graph.contract.outputs
        ]
        raise LacksOps(
            f'"{shared[0]}" is the name of an input and of an output, and in {runtime} a name means one tensor.\n'
            f"  Rename the output, with {' '.join(flags)}",
            [Tensor.parse(graph.contract.inputs[name].tensor).node for name in shared],
        )


def _op_and_layer(node: Node) -> tuple[str, str]:
    """The nodes of a frozen table go by the lookup that the source has in their place."""
    if lookup := re.match(r"(.*)\b(LookupTableFind(?:V2)?)\w*/", node.name):
        return lookup[2], lookup[1].rstrip("/") or lookup[2]
    return node.op, node.name.rpartition("/")[0] or node.name


def _some(names: list[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")
