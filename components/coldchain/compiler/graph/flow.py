"""Following a value across loops, branches and the ops that only hand it on.

This needs each function to have one caller, which `inline_calls` sees to.
"""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

from coldchain.compiler.graph.calls import CASE_OPS, IF_OPS, WHILE_OPS, branches
from coldchain.compiler.graph.model import Body, Graph, reachable
from coldchain.compiler.graph.node import Node, Tensor
from coldchain.runtimes.arrays import Array

RELAY_OPS = frozenset(
    {prefix + op for op in ("Identity", "Enter", "Exit", "NextIteration", "Switch", "Merge") for prefix in ("", "Ref")}
    | {"IdentityN", "PlaceholderWithDefault"}
)


class Place(NamedTuple):
    """A tensor in the function named `scope`, or in the main body if that is empty."""

    scope: str
    tensor: Tensor


class Flow:
    """For each tensor that is only another one handed on, `sources` lists those that it can be."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.bodies: dict[str, Body] = {"": graph.main, **graph.functions}
        self.callers: dict[str, tuple[str, Node]] = {}
        self.sources: defaultdict[Place, list[Place]] = defaultdict(list)
        for scope, body in self.bodies.items():
            for node in body:
                self.callers |= dict.fromkeys(node.functions(), (scope, node))
                self._link(scope, node)

    @cached_property
    def onward(self) -> defaultdict[Place, list[Place]]:
        """The inverse of `sources`: the tensors that each one is handed on to."""
        onward = defaultdict(list)
        for place, sources in self.sources.items():
            for source in sources:
                onward[source].append(place)
        return onward

    def node(self, place: Place) -> Node:
        return self.bodies[place.scope].nodes[place.tensor.node]

    def origins(self, place: Place) -> set[Place]:
        """The tensors that `place` can hold, traced back to where they are computed."""
        return {
            found
            for found in reachable([place], lambda item: self.sources.get(item, ()))
            if not self.sources.get(found)
        }

    def carriers(self, places: Iterable[Place]) -> dict[Place, set[Place]]:
        """Every tensor that can hold one of `places`, and which of them it can hold."""
        held = defaultdict(set)
        for start in places:
            for place in reachable([start], self.onward.__getitem__):
                held[place].add(start)
        return dict(held)

    def constant(self, place: Place) -> Array | None:
        origins = self.origins(place)
        return self.node(origins.pop()).value if len(origins) == 1 else None

    def _link(self, scope: str, node: Node) -> None:
        inputs = [Place(scope, tensor) for tensor in node.inputs]

        def output(port: int) -> list[Place]:
            return self.sources[Place(scope, Tensor(node.name, port))]

        if node.op in IF_OPS | CASE_OPS:
            for name in branches(node):
                for argument, given in zip(self.bodies[name].inputs, inputs[1:], strict=True):
                    self.sources[Place(name, Tensor(argument))].append(given)
                for port, result in enumerate(self.bodies[name].outputs):
                    output(port).append(Place(name, Tensor(result)))
        elif node.op in WHILE_OPS:
            body, cond = node.attr("body"), node.attr("cond")
            for port, given in enumerate(inputs):
                either = [given, Place(body, Tensor(self.bodies[body].outputs[port]))]
                output(port).extend(either)
                for name in (body, cond):
                    self.sources[Place(name, Tensor(self.bodies[name].inputs[port]))].extend(either)
        elif node.op == "IdentityN":
            for port, given in enumerate(inputs):
                output(port).append(given)
        elif node.op in RELAY_OPS:
            output(0).extend(inputs if node.op.endswith("Merge") else inputs[:1])
            if node.op.endswith("Switch"):
                output(1).append(inputs[0])
