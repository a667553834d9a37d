"""Telling the user which ops a target lacks, where in the model they are, and what to do."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence

import tensorflow as tf

from coldchain.compiler.graph.model import Body, Graph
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
    for node in culprits:
        layers[node.op][node.name.rpartition("/")[0] or node.name] = None
    if not layers:
        return
    lines = [f"{op}, in {_some(list(names))}" for op, names in list(layers.items())[:_MOST_OPS]]
    if len(layers) > _MOST_OPS:
        lines.append(f"and {len(layers) - _MOST_OPS} other ops")
    guilty = {id(node) for node in culprits}

    def holds(node: Node) -> bool:
        return id(node) in guilty or any(holds(inner) for name in node.functions() for inner in graph.functions[name])

    holders = [node.name for node in graph.main if holds(node)]
    ways_out = [_cut(graph.main, holders), advice, "Or leave this target out: graphdef runs the whole model."]
    headline = f"{runtime} lacks ops that the model uses: {', '.join(list(layers)[:_MOST_OPS])}."
    raise LacksOps("\n  ".join([headline, *lines, *filter(None, ways_out)]), holders)


def require_distinct_names(graph: Graph, runtime: str) -> None:
    """For a format in which inputs and outputs share one set of names."""
    if shared := sorted(graph.contract.inputs.keys() & graph.contract.outputs.keys()):
        raise LacksOps(
            f'"{shared[0]}" is the name of an input and of an output, and in {runtime} a name means one tensor.\n'
            f"  Rename the output, with --output result={shared[0]}.",
            [Tensor.parse(graph.contract.inputs[name].tensor).node for name in shared],
        )


def _cut(body: Body, names: Sequence[str]) -> str:
    """Suggest cutting off the side of these nodes that holds fewer of the model's weights, if one tensor joins them."""

    def weights(names: set[str]) -> int:
        values = (body.nodes[tensor.node].value for name in names for tensor in body.nodes[name].inputs)
        return sum(value.size for value in values if value is not None and value.dtype.kind == "f")

    before, after = body.ancestors(names), body.descendants(names)
    if weights(before) > weights(after):
        kept = {tensor for name in after for tensor in body.nodes[name].inputs if tensor.node not in after}
        return _advice(body, kept, "postprocessing", "before it with --output")
    for node in body.in_order():  # preprocessing goes on until it gives floats, or ids that pick floats
        gives_floats = any(dtype.is_floating for _, dtype in node.outputs())
        follows = all(tensor.node in before or tensor.node not in after for tensor in node.inputs)
        if node.name in after and follows and not gives_floats:
            before.add(node.name)
    fed = {tensor for node in body if node.name not in before for tensor in node.inputs if tensor.node in before}
    return _advice(body, fed, "preprocessing", "after it with --input")


def _advice(body: Body, crossing: set[Tensor], work: str, where: str) -> str:
    """A frozen table's nodes go by the name of their lookup."""
    tensors = [tensor for tensor in crossing if body.nodes[tensor.node].value is None]
    if len(tensors) != 1 or body.dtype(tensors[0]) == tf.variant:
        return f"Do that {work} outside the model."
    name = re.sub(r"(LookupTableFind\w*)/.*", r"\1", str(tensors[0]))
    return f"Do that {work} outside the model, and cut the graph {where} features={name}"


def _some(names: list[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")
