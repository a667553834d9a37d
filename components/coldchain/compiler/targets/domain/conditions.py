"""Collecting the conditions of a domain, and bringing the results of their tests out of the graph."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial, reduce
from typing import Any

import numpy as np
import tensorflow as tf

from coldchain.compiler.graph.calls import WHILE_OPS, branches
from coldchain.compiler.graph.flow import Flow, Place
from coldchain.compiler.graph.model import Body, Graph
from coldchain.compiler.graph.node import Node, Tensor
from coldchain.compiler.graph.shapes import Shapes
from coldchain.compiler.passes.lowering.functions import inline
from coldchain.compiler.passes.lowering.rules import build
from coldchain_registry.bundle import Domain, InputLimits, TensorSpec

OUTPUT = "outside_domain"


@dataclass(frozen=True)
class Quirks:
    """What a target says of its runtime. The conformance tests show whether it says enough."""

    loses_nan: frozenset[str] = frozenset()
    """Elementwise ops that give a number for NaN."""
    needs_finite: frozenset[str] = frozenset()
    """Elementwise ops that go wrong for very large values."""
    largest_float: float = 1e18
    """What counts as finite in an input. By default it can be squared without overflowing."""
    has_float64: bool = False
    has_int64: bool = True
    exact_integer_bits: Mapping[str, int] = field(default_factory=dict)
    """For each op that does integer arithmetic in floats, the bits that it is exact for."""
    fails_on_empty: frozenset[str] = frozenset()
    """Ops that crash or give a wrong result for an empty tensor. Those that raise an error need no entry."""
    drops_duplicate_boxes: bool = False


class Conditions:
    """The graph is analysed as it was at the start, so nothing is added to it before `finish`."""

    def __init__(self, graph: Graph, quirks: Quirks) -> None:
        self.graph, self.flow, self.quirks = graph, Flow(graph), quirks
        self.shapes: Callable[[str], Shapes] = cache(lambda scope: Shapes(graph, self.flow.bodies[scope]))
        self.inputs = dict(zip(graph.main.inputs, graph.contract.inputs, strict=True))
        self._limits: dict[str, InputLimits] = {}
        self._tests: dict[tuple[str, tuple[Tensor, ...], str], tuple[Node, Callable[..., Any]]] = {}
        self._mends: list[tuple[str, Node, list[Tensor], Callable[..., Any]]] = []

    def nodes(self) -> Iterator[tuple[str, Node]]:
        """Each node that computes something itself, with the name of its function."""
        for scope, body in self.flow.bodies.items():
            yield from ((scope, node) for node in body if node.inputs and not node.functions())

    def is_input(self, place: Place) -> bool:
        return not place.scope and place.tensor.node in self.inputs

    def limit(self, place: Place, **limits: Any) -> None:
        """Tighten what is asked of the input at `place`."""
        name = self.inputs[place.tensor.node]
        before = self._limits.get(name, InputLimits())
        for key, tighter in (("lowest", max), ("highest", min)):
            if key in limits and getattr(before, key) is not None:
                limits[key] = tighter(limits[key], getattr(before, key))
        self._limits[name] = before.model_copy(update=limits)

    def require(self, scope: str, node: Node, tensors: Sequence[Tensor], what: str, broken: Callable[..., Any]) -> None:
        """`broken` is TensorFlow code that takes `tensors`, and is true anywhere if `what` does not hold for `node`."""
        self._tests.setdefault((scope, tuple(tensors), what), (node, broken))

    def mend(self, scope: str, node: Node, mended: Callable[..., Any]) -> None:
        """`mended` is TensorFlow code that takes the node's result and its inputs, and gives a better result."""
        self._mends.append((scope, node, list(node.inputs), mended))

    def finish(self) -> Domain:
        graph, bodies, conditions = self.graph, self.flow.bodies, []
        for scope in {key[0] for key in self._tests} | {mend[0] for mend in self._mends}:
            self.shapes(scope)  # a copy, from before any change
        verdicts: defaultdict[str, list[Tensor]] = defaultdict(list)
        for (scope, tensors, what), (node, broken) in self._tests.items():
            conditions.append(f"{node.name} ({node.op}) {what}")
            code = partial(_verdict, broken, len(conditions))
            verdicts[scope] += build(graph, bodies[scope], f"{node.name}/domain", code, tensors, self.shapes(scope))
        for scope, node, inputs, mended in self._mends:
            body = bodies[scope]
            plain = body.add(node.op, f"{node.name}/plain", node.inputs, **node.attrs)
            spec = {0: tf.TensorSpec(self.shapes(scope)[node.output], body.dtype(node.output))}
            result = build(graph, body, node.name, mended, [plain.output, *inputs], self.shapes(scope), spec)
            node.become("Identity", result, T=spec[0].dtype)
        if not conditions:
            return Domain(inputs=self._limits)
        verdict = _gathered(graph, "", verdicts)
        assert verdict
        name = OUTPUT
        while name in {*graph.main.nodes, *graph.contract.inputs, *graph.contract.outputs}:
            name += "_"
        vector = [verdict, graph.main.add_constant(f"{name}/shape", np.ones(1, np.int32))]
        graph.main.add(
            "Identity", name, [graph.main.add("Reshape", f"{name}/vector", vector, T=tf.int32).output], T=tf.int32
        )
        graph.main.outputs.append(name)
        outputs = graph.contract.outputs | {name: TensorSpec(tensor=f"{name}:0", dtype="int32", shape=(1,))}
        graph.contract = graph.contract.model_copy(update={"outputs": outputs})
        return Domain(inputs=self._limits, conditions=conditions, output=name)


def _verdict(broken: Callable[..., Any], number: int, *tensors: Any) -> Any:
    return tf.cast(tf.reduce_sum(tf.cast(tf.reshape(broken(*tensors), [-1]), tf.int32)) > 0, tf.int32) * number


def _gathered(graph: Graph, scope: str, verdicts: dict[str, list[Tensor]]) -> Tensor | None:
    """The highest verdict of a body and of the functions that it calls, which each get a result to hand theirs up."""
    body, found = graph.functions[scope] if scope else graph.main, list(verdicts[scope])
    for node in [node for node in body if node.functions() and "/domain/" not in node.name]:
        inner = {name: _gathered(graph, name, verdicts) for name in node.functions()}
        if any(inner.values()):
            found.append(Tensor(node.name, len(node.outputs())))
            (_carry_through_loop if node.op in WHILE_OPS else _return_from_branches)(graph, body, node, inner)
            if declared := node.attr("output_shapes"):
                node.set(output_shapes=[*map(tf.TensorShape, declared), tf.TensorShape([])])
    return _highest(body, found) if found else None


def _return_from_branches(graph: Graph, body: Body, node: Node, verdicts: dict[str, Tensor | None]) -> None:
    for name in branches(node):
        _add_result(graph.functions[name], [verdicts[name]])
    node.set(Tout=[*node.attr("Tout"), tf.int32])


def _carry_through_loop(graph: Graph, body: Body, node: Node, verdicts: dict[str, Tensor | None]) -> None:
    """A loop's condition has one result, so its tests are repeated before the first turn and after each."""
    condition, step = graph.functions[node.attr("cond")], graph.functions[node.attr("body")]
    first, later = [], [verdicts[node.attr("body")]]
    if verdict := verdicts[node.attr("cond")]:
        tests = condition.copy()
        tests.outputs = []
        _add_result(tests, [verdict])
        tests.prune()
        first = inline(graph, body, tests, node.inputs, f"{node.name}/domain", graph.functions)
        later += inline(graph, step, tests, list(map(Tensor, step.outputs)), "domain", graph.functions)
    for function in (condition, step):
        function.inputs.append(function.add("Placeholder", "verdict", dtype=tf.int32, shape=tf.TensorShape([])).name)
    result = condition.nodes[condition.outputs[0]]  # with wrong numbers it might never end
    zero = condition.add_constant("verdict/zero", np.int32(0))
    sound = condition.add("Equal", "verdict/sound", [Tensor(condition.inputs[-1]), zero], T=tf.int32)
    going = condition.add("Cast", "verdict/going", result.inputs, SrcT=result.attr("T"), DstT=tf.bool)
    result.become(
        "Identity", [condition.add("LogicalAnd", "verdict/both", [going.output, sound.output]).output], T=tf.bool
    )
    _add_result(step, [Tensor(step.inputs[-1]), *later])
    node.inputs.append(_highest(body, first))
    node.set(T=[*node.attr("T"), tf.int32])


def _add_result(function: Body, verdicts: Sequence[Tensor | None]) -> None:
    verdict = _highest(function, [item for item in verdicts if item])
    function.outputs.append(function.add("Identity", "verdict", [verdict], T=tf.int32).name)


def _highest(body: Body, verdicts: Sequence[Tensor]) -> Tensor:
    verdicts = verdicts or [body.add_constant("verdict", np.int32(0))]
    return reduce(lambda *pair: body.add("Maximum", "verdict", pair, T=tf.int32).output, verdicts)
