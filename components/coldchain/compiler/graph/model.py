"""A graph: a main body, the functions that its loops and branches call, and its contract."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from coldchain.compiler.graph.node import Node, Tensor
from coldchain.runtimes.arrays import Array
from coldchain_registry.bundle import Contract

T = TypeVar("T")


def reachable(starts: Iterable[T], following: Callable[[T], Iterable[T]]) -> set[T]:
    """`starts` and everything that `following` leads to from them."""
    seen = set(starts)
    pending = list(seen)
    while pending:
        for item in following(pending.pop()):
            if item not in seen:
                seen.add(item)
                pending.append(item)
    return seen


def _predecessors(node: Node) -> Iterable[str]:
    return [*(tensor.node for tensor in node.inputs), *node.after]


@dataclass
class Body:
    """The main graph, or one function. Both have the same form, so one pass serves both.

    `inputs` names Placeholder nodes and `outputs` names Identity nodes. A rewrite may change what an output
    reads, but these nodes stay and keep their names.
    """

    nodes: dict[str, Node] = field(default_factory=dict)
    inputs: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    effects: list[str] = field(default_factory=list)
    """In a function: nodes that run although no output needs them."""
    _taken: Counter[str] = field(default_factory=Counter, repr=False)

    def __iter__(self) -> Iterator[Node]:
        """The nodes as they are now; the body may be changed meanwhile."""
        return iter(list(self.nodes.values()))

    @property
    def boundary(self) -> set[str]:
        """The inputs, outputs and effects, which no rewrite may remove."""
        return {*self.inputs, *self.outputs, *self.effects}

    def copy(self) -> "Body":
        nodes = {name: node.copy() for name, node in self.nodes.items()}
        return Body(nodes, list(self.inputs), list(self.outputs), list(self.effects))

    def fresh_name(self, wanted: str) -> str:
        """A valid, unused node name that is as close to `wanted` as can be."""
        base = name = re.sub(r"^(?![A-Za-z0-9.])", "x", re.sub(r"[^A-Za-z0-9_./-]", "_", wanted))
        while name in self.nodes:
            self._taken[base] += 1
            name = f"{base}_{self._taken[base]}"
        return name

    def add(self, op: str, name: str, inputs: Iterable[Tensor] = (), **attrs: Any) -> Node:
        node = Node(self.fresh_name(name), op, list(inputs)).set(**attrs)
        self.nodes[node.name] = node
        return node

    def add_copy(self, node: Node, name: str, inputs: Iterable[Tensor]) -> Node:
        """Add the op of `node`, with its attributes, on other inputs."""
        return self.add(node.op, name, inputs, **node.attrs)

    def adopt(self, other: "Body", prefix: str) -> dict[str, str]:
        """Move the nodes of `other` into this body under fresh names. Returns each node's new name."""
        for node in other:
            node.name = self.fresh_name(prefix + node.name)
            self.nodes[node.name] = node
        names = {old: node.name for old, node in other.nodes.items()}
        for node in other:
            node.inputs = [Tensor(names[tensor.node], tensor.port) for tensor in node.inputs]
            node.after = [names[name] for name in node.after]
        return names

    def add_constant(self, name: str, value: Any, beside: Tensor | None = None) -> Tensor:
        """Add a Const for use together with the tensor `beside`.

        In a TF1 loop a constant must be tied to something in the same frame, or it is only there for the first turn.
        `drop_control_edges` removes the tie wherever it is not needed.
        """
        node = self.add("Const", name).become_constant(np.asarray(value))
        if beside is not None:
            node.after = [self.anchor(beside)]
        return node.output

    def anchor(self, tensor: Tensor) -> str:
        """A node that runs exactly when `tensor` has a value. A Switch itself also runs for its other branch."""
        if self.nodes[tensor.node].op not in ("Switch", "RefSwitch"):
            return tensor.node
        return self.add("Identity", f"{tensor.node}/taken", [tensor], T=self.dtype(tensor)).name

    def dtype(self, tensor: Tensor) -> Any:
        return self.nodes[tensor.node].outputs()[tensor.port][1]

    def constant(self, tensor: Tensor) -> Array | None:
        """The value of `tensor` if it is a Const, seen through Identity nodes and the entries of TF1 loops."""
        node = self.nodes[tensor.node]
        while node.op == "Identity" or (node.op == "Enter" and node.attr("is_constant")):
            node = self.nodes[node.inputs[0].node]
        return node.value

    def consumers(self) -> defaultdict[str, list[Node]]:
        """For each node, those that read it or wait for it, once for each edge."""
        found = defaultdict(list)
        for node in self.nodes.values():
            for name in _predecessors(node):
                found[name].append(node)
        return found

    def ancestors(self, names: Iterable[str], edges: Callable[[Node], Iterable[str]] = _predecessors) -> set[str]:
        """`names` and everything reached from them, by default along data and control inputs."""
        return reachable(names, lambda name: edges(self.nodes[name]))

    def descendants(self, names: Iterable[str]) -> set[str]:
        consumers = self.consumers()
        return self.ancestors(names, lambda node: (consumer.name for consumer in consumers[node.name]))

    def in_order(self) -> list[Node]:
        """Every node after its inputs, leaving aside the back edges of TF1 loops. The order is deterministic."""
        ordered: list[Node] = []
        seen: set[str] = set()
        for root in self.nodes:
            stack = [(root, False)]
            while stack:
                name, ready = stack.pop()
                if ready:
                    ordered.append(self.nodes[name])
                elif name not in seen:
                    seen.add(name)
                    stack.append((name, True))
                    earlier = [item for item in _predecessors(self.nodes[name]) if item not in seen]
                    stack += [(item, False) for item in earlier[::-1] if "NextIteration" not in self.nodes[item].op]
        return ordered

    def redirect(self, tensors: Mapping[Tensor, Tensor], controls: Mapping[str, str] | None = None) -> None:
        """Make every reader of a key read its value instead, following chains; likewise for control inputs."""
        for node in self.nodes.values():
            for index, tensor in enumerate(node.inputs):
                while tensor in tensors:
                    node.inputs[index] = tensor = tensors[tensor]
            if controls and node.after:
                for index, name in enumerate(node.after):
                    while name in controls:
                        node.after[index] = name = controls[name]
                node.after = list(dict.fromkeys(node.after))

    def prune(self) -> None:
        needed = self.ancestors(self.boundary)
        self.nodes = {name: node for name, node in self.nodes.items() if name in needed}


@dataclass
class Graph:
    """`main.inputs` and `main.outputs` are in the contract's order."""

    main: Body
    functions: dict[str, Body] = field(default_factory=dict)
    contract: Contract = field(default_factory=lambda: Contract(inputs={}, outputs={}))
    producer: int = 0
    """The GraphDef version that wrote the source; a few ops read their attributes by it."""
    optimizations: frozenset[str] | None = None
    """The names of the only optimizations that a target's lowering may run on it. None allows all."""

    def copy(self) -> "Graph":
        functions = {name: body.copy() for name, body in self.functions.items()}
        return Graph(self.main.copy(), functions, self.contract, self.producer, self.optimizations)

    def bodies(self) -> list[Body]:
        return [self.main, *self.functions.values()]

    def nodes(self) -> Iterator[Node]:
        return (node for body in self.bodies() for node in body)

    def within(self, node: Node) -> Iterator[Node]:
        """`node` and every node of the functions that it calls, at any depth."""
        yield node
        yield from (item for name in node.functions() for inner in self.functions[name] for item in self.within(inner))

    def op_counts(self) -> Counter[str]:
        return Counter(node.op for node in self.nodes())

    def weight_bytes(self) -> int:
        return sum(node.value.nbytes for node in self.nodes() if node.value is not None)

    def prune(self) -> None:
        """Drop the nodes that no output needs, and the functions that nothing calls."""
        called: dict[str, Body] = {}
        pending = [self.main]
        while pending:
            body = pending.pop()
            body.prune()
            for name in (name for node in body for name in node.functions()):
                if name not in called and name in self.functions:
                    called[name] = self.functions[name]
                    pending.append(called[name])
        self.functions = called
