"""Where a model might be cut, with `--input` or `--output`, so that a target takes what is left."""

import re
from collections.abc import Collection, Iterator

from coldchain.compiler.graph.model import Body, Graph
from coldchain.compiler.graph.node import Tensor
from coldchain.compiler.targets.split import crossing, readable_name
from coldchain_registry.errors import Refused

Cut = dict[str, dict[str, str]]
"""The recipe's key `inputs` or `outputs`, with the tensors to add to it by name."""

_MOST_TENSORS = 64


class CutMayHelp(Refused):
    """A named target lacks ops. Nobody has tried `cuts` yet."""

    def __init__(self, message: str, target: str, cuts: list[Cut]) -> None:
        super().__init__(message)
        self.target, self.cuts = target, cuts


def possible_cuts(graph: Graph, culprits: Collection[str], front: set[str] | None) -> list[Cut]:
    """The simplest first. `front` is the smallest that holds the culprits, or None if they come after a layer."""
    body = graph.main
    if front is None:
        after = body.descendants(culprits) & body.descendants(body.inputs)
        before = [x for x in crossing(body, body.nodes.keys() - after) if x.node not in body.inputs]
        untouched = {
            name: name for name, node in zip(graph.contract.outputs, body.outputs, strict=True) if node not in after
        }
        cuts = [{"outputs": untouched | _named(graph, before)}]
    else:
        cuts = [
            {"inputs": _named(graph, [x for x in crossing(body, part) if x.node not in body.inputs])}
            for part in (front, *_up_to_floats(body, front))
        ]
    sizes = [len(tensors) for cut in cuts for tensors in cut.values()]
    order = sorted(range(len(cuts)), key=sizes.__getitem__)
    return [cuts[n] for n in order if 0 < sizes[n] <= _MOST_TENSORS and cuts[n] not in cuts[:n]]


def _up_to_floats(body: Body, front: set[str]) -> Iterator[set[str]]:
    """Preprocessing often goes on after the last op that a target lacks, until it gives ids that pick floats."""
    larger, varying = set(front), body.descendants(body.inputs)
    for node in body.in_order():
        given = [x.node for x in node.inputs if x.node in varying]
        gives_floats = any(dtype.is_floating for _, dtype in node.outputs())
        if given and larger.issuperset(given) and not gives_floats and node.name not in body.outputs:
            larger.add(node.name)
    yield larger


def _named(graph: Graph, tensors: list[Tensor]) -> dict[str, str]:
    """In the source, all the nodes of a frozen table are one lookup."""
    named: dict[str, str] = {}
    for text in dict.fromkeys(re.sub(r"(LookupTableFind\w*)/.*", r"\1:0", str(x)) for x in tensors):
        taken = {*named, *graph.contract.inputs, *graph.contract.outputs}
        named[readable_name(graph, Tensor.parse(text), taken)] = text
    return named
