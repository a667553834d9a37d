"""Telling the user which ops a target lacks, where in the model they are, and what to do."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence

from coldchain.compiler.graph.model import Body, Graph
from coldchain.compiler.graph.node import Node, Tensor
from coldchain_registry.errors import Refused

_MOST_NAMED = 3
_MOST_OPS = 12


class LacksOps(Refused):
    """No change of shapes would help."""


def require_ops(graph: Graph, runtime: str, lacking: Collection[str], advice: str = "") -> None:
    """Refuse a graph that holds any of the ops in `lacking`."""
    refuse_nodes(graph, runtime, [node for node in graph.nodes() if node.op in lacking], advice)


def refuse_nodes(graph: Graph, runtime: str, culprits: Sequence[Node], advice: str = "") -> None:
    """Does nothing if there are none."""
    layers: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for node in culprits:
        layers[node.op][node.name.rpartition("/")[0] or node.name] = None
    if not layers:
        return
    lines = [f"{op}, in {_some(list(names))}" for op, names in list(layers.items())[:_MOST_OPS]]
    if len(layers) > _MOST_OPS:
        lines.append(f"and {len(layers) - _MOST_OPS} other ops")
    ways_out = [_cut(graph, culprits), advice, "Or leave this target out: graphdef runs the whole model."]
    headline = f"{runtime} lacks ops that the model uses: {', '.join(list(layers)[:_MOST_OPS])}."
    raise LacksOps("\n  ".join([headline, *lines, *filter(None, ways_out)]))


def require_distinct_names(graph: Graph, runtime: str) -> None:
    """For a format in which inputs and outputs share one set of names."""
    if shared := sorted(graph.contract.inputs.keys() & graph.contract.outputs.keys()):
        raise LacksOps(
            f'"{shared[0]}" is the name of an input and of an output, and in {runtime} a name means one tensor.\n'
            f"  Rename the output, with --output result={shared[0]}."
        )


def _cut(graph: Graph, culprits: Sequence[Node]) -> str:
    """Suggest cutting off the side of these nodes that holds fewer of the model's weights."""
    body, guilty = graph.main, {id(node) for node in culprits}

    def holds(node: Node) -> bool:
        return id(node) in guilty or any(holds(inner) for name in node.functions() for inner in graph.functions[name])

    def weights(names: set[str]) -> int:
        values = (body.nodes[tensor.node].value for name in names for tensor in body.nodes[name].inputs)
        return sum(value.size for value in values if value is not None and value.dtype.kind == "f")

    names = [node.name for node in body if holds(node)]
    before, after = body.ancestors(names), body.descendants(names)
    if weights(before) > weights(after):
        kept = {tensor for name in after for tensor in body.nodes[name].inputs if tensor.node not in after}
        return f"Do that postprocessing outside the model, and cut the graph before it with --output {_end(body, kept)}"
    for node in body.in_order():  # preprocessing goes on until it gives floats, or ids that pick floats
        gives_floats = any(dtype.is_floating for _, dtype in node.outputs())
        follows = all(tensor.node in before or tensor.node not in after for tensor in node.inputs)
        if node.name in after and follows and not gives_floats:
            before.add(node.name)
    fed = {tensor for node in body if node.name not in before for tensor in node.inputs if tensor.node in before}
    return f"Do that preprocessing outside the model, and cut the graph after it with --input {_end(body, fed)}"


def _end(body: Body, crossing: set[Tensor]) -> str:
    """The tensor to cut at, if it is just one. A frozen table's nodes go by the name of their lookup."""
    tensors = [str(tensor) for tensor in crossing if body.nodes[tensor.node].value is None]
    return "features=" + re.sub(r"(LookupTableFind\w*)/.*", r"\1", tensors[0]) if len(tensors) == 1 else "NAME=TENSOR"


def _some(names: list[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")
