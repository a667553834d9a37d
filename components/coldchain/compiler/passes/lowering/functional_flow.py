"""Turn TF1 loops and branches, which are wired from Switch and Merge nodes, into While and If with functions.

Control inputs go too. Once a graph is frozen they carry nothing but TF1's control flow and its assertions.
"""

from collections import defaultdict

import numpy as np
import tensorflow as tf

from coldchain.compiler.graph.matching import producer
from coldchain.compiler.graph.model import Body, Graph
from coldchain.compiler.graph.node import Node, Tensor, function_attr
from coldchain.compiler.passes.lowering.functions import add_function, outline
from coldchain_registry.errors import Refused

Guard = tuple[Tensor, int]
"""A predicate and a Switch's port: what bears this guard runs only when the predicate has that value."""
Guards = dict[str, frozenset[Guard]]

_WIRING = frozenset({"Switch", "Merge", "Enter", "Exit", "NextIteration", "LoopCond", "_SwitchN"})


def functional_flow(graph: Graph) -> bool:
    for body in graph.bodies():
        for node in body:
            if node.op.removeprefix("Ref") in _WIRING:
                node.op = node.op.removeprefix("Ref")
        guards, choices = _read_branches(body)
        for node in body:
            node.after = []
        body.effects = []
        body.prune()
        known = set(graph.functions)
        while any(_make_loop(graph, body, node, guards) for node in body if node.op == "LoopCond"):
            body.prune()
        graph.prune()
        for inner in [body, *(function for name, function in graph.functions.items() if name not in known)]:
            _make_branches(graph, inner, guards, choices)
    graph.prune()
    for node in graph.nodes():
        if node.op in _WIRING:
            raise Refused(f"{node.name} ({node.op}) is part of no ordinary loop or branch.")
    return True


def _read_branches(body: Body) -> tuple[Guards, dict[str, Tensor]]:
    """Find each node's guards. A branch's Switch becomes two Identity nodes, and its Merge a SelectV2 for now."""
    guards: Guards = {}
    choices: dict[str, Tensor] = {}
    moved: dict[Tensor, Tensor] = {}
    for node in body.in_order():
        node.inputs = [moved.get(tensor, tensor) for tensor in node.inputs]
        found = [guards.get(name, frozenset()) for name in (*(tensor.node for tensor in node.inputs), *node.after)]
        guards[node.name] = frozenset().union(*found)
        if node.op == "Switch" and body.nodes[producer(body, node.inputs[1]).node].op != "LoopCond":
            for port in (0, 1):
                side = body.add("Identity", f"{node.name}/{port}", node.inputs[:1], T=node.attr("T"))
                guards[side.name] = guards[node.name] | {(producer(body, node.inputs[1]), port)}
                moved[Tensor(node.name, port)] = side.output
        elif node.op == "Merge" and len(node.inputs) == 1:
            node.become("Identity", node.inputs, T=node.attr("T"))
        elif node.op == "Merge" and len(node.inputs) == 2:
            parting = [guard for guard in found[0] - found[1] if (guard[0], 1 - guard[1]) in found[1] - found[0]]
            if parting:
                predicate, port = min(parting)
                node.become("SelectV2", [predicate, *node.inputs[:: 1 if port else -1]], T=node.attr("T"))
                guards[node.name] = found[0] & found[1]
                choices[node.name] = predicate
    body.redirect(moved)
    for node in body:
        if any(tensor.port and tensor.node in choices for tensor in node.inputs):
            raise Refused(f"{node.name} reads which input of a Merge arrived, which only TensorFlow can tell.")
    return guards, choices


def _make_loop(graph: Graph, body: Body, condition: Node, guards: Guards) -> bool:
    """Replace the loop that `condition` drives, unless it still holds another."""
    consumers = body.consumers()
    switches = {node.inputs[0].node: node for node in consumers[condition.name] if node.op == "Switch"}
    inside = body.ancestors(
        [condition.name, *switches],
        lambda node: [] if node.op in ("Enter", "Exit") else [tensor.node for tensor in node.inputs],
    )
    nodes = [node for node in body if node.name in inside]
    if any(node.op == "Exit" for node in nodes):
        return False
    merges = [node for node in nodes if node.op == "Merge"]
    feeds = [{body.nodes[tensor.node].op: body.nodes[tensor.node] for tensor in merge.inputs} for merge in merges]
    if any(feed.keys() != {"Enter", "NextIteration"} for feed in feeds):
        return False
    fixed = [node for node in nodes if node.op == "Enter" and node.attr("is_constant")]

    # Converters expect a counter and a limit first, as TF2 writes them.
    scope = condition.name.rpartition("/")[0] or "while"
    counter, limit, one = (body.add_constant(f"{scope}/count", np.int32(value)) for value in (0, -1, 1))
    counted = body.add("AddV2", f"{scope}/count", [counter, one], T=tf.int32).output
    variables = [
        [merge.output, *([Tensor(switches[merge.name].name, 1)] if merge.name in switches else [])] for merge in merges
    ]
    arguments = [[counter], [limit], *variables, *([node.output] for node in fixed)]
    results = [counted, limit, *(feed["NextIteration"].inputs[0] for feed in feeds), *(node.output for node in fixed)]
    given = [counter, limit, *(node.inputs[0] for node in [*(feed["Enter"] for feed in feeds), *fixed])]
    loop = body.add(
        "While",
        scope,
        given,
        T=[body.dtype(tensor) for tensor in given],
        cond=function_attr(add_function(graph, outline(graph, body, arguments, condition.inputs))),
        body=function_attr(add_function(graph, outline(graph, body, arguments, results))),
        output_shapes=[tf.TensorShape(None)] * len(given),
    )
    guards[loop.name] = frozenset().union(*(guards[node.name] for node in nodes if node.op == "Enter"))
    for port, merge in enumerate(merges, start=2):
        for node in consumers[switches[merge.name].name] if merge.name in switches else ():
            if node.op == "Exit":
                node.become("Identity", [Tensor(loop.name, port)], T=node.attr("T"))
                guards[node.name] = guards[loop.name]
    condition.become("Identity", condition.inputs, T=tf.bool)
    return True


def _make_branches(graph: Graph, body: Body, guards: Guards, choices: dict[str, Tensor]) -> None:
    """Inner branches go first. Choices on one predicate share an If, unless one of them needs another."""
    depth: dict[str, int] = {}
    groups = defaultdict(list)
    for node in body.in_order():
        chooses = node.name in choices and node.op == "SelectV2"
        depth[node.name] = max((depth[tensor.node] for tensor in node.inputs), default=0) + chooses
        if chooses:
            groups[depth[node.name], choices[node.name], guards[node.name]].append(node)
    for (_, predicate, outer), nodes in sorted(groups.items(), key=lambda group: group[0][0]):
        sides = {port: [node.inputs[2 - port] for node in nodes] for port in (0, 1)}
        given = sorted({tensor for port in sides for tensor in _entries(body, sides[port], (predicate, port), guards)})
        otherwise, then = (
            function_attr(add_function(graph, outline(graph, body, [[tensor] for tensor in given], sides[port])))
            for port in (0, 1)
        )
        branch = body.add(
            "If",
            nodes[0].name.rpartition("/")[0] or "cond",
            [nodes[0].inputs[0], *given],
            Tcond=tf.bool,
            Tin=[body.dtype(tensor) for tensor in given],
            Tout=[node.attr("T") for node in nodes],
            then_branch=then,
            else_branch=otherwise,
            output_shapes=[tf.TensorShape(None)] * len(nodes),
        )
        guards[branch.name] = outer
        for port, node in enumerate(nodes):
            node.become("Identity", [Tensor(branch.name, port)], T=node.attr("T"))


def _entries(body: Body, results: list[Tensor], guard: Guard, guards: Guards) -> list[Tensor]:
    """The tensors from outside that one side of a branch reads."""

    def guarded(tensors: list[Tensor]) -> list[str]:
        return [tensor.node for tensor in tensors if guard in guards.get(tensor.node, ())]

    inside = body.ancestors(guarded(results), lambda node: guarded(node.inputs))
    read = [*results, *(tensor for name in inside for tensor in body.nodes[name].inputs)]
    return [tensor for tensor in read if tensor.node not in inside]
