"""Replace each branch whose condition is constant by the side that is taken, in both TF2 and TF1 form.

A TF1 loop also consists of Switch nodes, but their condition is a LoopCond, which is never taken for a constant.
"""

import numpy as np

from coldchain.compiler.graph.calls import CASE_OPS, IF_OPS, branches, splice
from coldchain.compiler.graph.evaluate import evaluate
from coldchain.compiler.graph.flow import Flow, Place
from coldchain.compiler.graph.model import Body, Graph
from coldchain.compiler.graph.node import Node, Tensor
from coldchain.runtimes.arrays import Array

_SWITCHES = ("Switch", "RefSwitch")
_MERGES = ("Merge", "RefMerge")
# What conditions are computed with.
_LOGIC = frozenset(
    {"Cast", "Squeeze", "Reshape", "LogicalNot", "LogicalAnd", "LogicalOr", "Equal", "NotEqual", "Less", "LessEqual",
     "Greater", "GreaterEqual", "All", "Any", "Pack", "Sub", "Add", "AddV2", "Mul"}
)  # fmt: skip
_MAX_DEPTH = 20


def drop_dead_branches(graph: Graph) -> bool:
    changed = False
    while any(node.op in IF_OPS | CASE_OPS or node.op in _SWITCHES for node in graph.nodes()):
        flow = Flow(graph)
        # All conditions are judged before anything moves, and one body changes at a time: splicing renames nodes.
        for scope, body in flow.bodies.items():
            taken = {node.name: side for node in body if (side := _side_taken(flow, scope, node)) is not None}
            if _resolve_switches(body, taken) | _resolve_functional(graph, body, taken):
                break
        else:
            break
        graph.prune()
        changed = True
    return changed


def _side_taken(flow: Flow, scope: str, node: Node) -> int | None:
    if node.op not in IF_OPS | CASE_OPS and node.op not in _SWITCHES:
        return None
    value = _value(flow, Place(scope, node.inputs[1 if node.op in _SWITCHES else 0]), _MAX_DEPTH)
    if value is None or value.ndim:
        return None
    if node.op in CASE_OPS:
        return int(value) if 0 <= value < len(branches(node)) else len(branches(node)) - 1
    return int(bool(value))


def _value(flow: Flow, place: Place, depth: int) -> Array | None:
    origins = flow.origins(place)
    if len(origins) != 1 or not depth:
        return None
    origin = origins.pop()
    node = flow.node(origin)
    if node.op not in _LOGIC:
        return node.value if node.value is not None and node.value.size <= 64 else None
    inputs = []
    for tensor in node.inputs:
        if (value := _value(flow, Place(origin.scope, tensor), depth - 1)) is None:
            return None
        inputs.append(value)
    results = evaluate(node, inputs)
    return results[0] if results else None


def _resolve_functional(graph: Graph, body: Body, taken: dict[str, int]) -> bool:
    results: dict[Tensor, Tensor] = {}
    nodes = [node for node in body if node.name in taken and node.op in IF_OPS | CASE_OPS]
    for node in nodes:
        results |= splice(body, node, graph.functions[branches(node)[taken[node.name]]], node.inputs[1:])
    body.redirect(results)
    return bool(nodes)


def _resolve_switches(body: Body, taken: dict[str, int]) -> bool:
    switches = {name: side for name, side in taken.items() if body.nodes[name].op in _SWITCHES}
    untaken = {Tensor(name, 1 - side) for name, side in switches.items()}
    dead: set[str] = set()

    def is_dead(tensor: Tensor) -> bool:
        return tensor in untaken or tensor.node in dead

    size = -1
    while switches and size != len(dead):  # again, since a loop's back edge comes later in the order than its reader
        size = len(dead)
        for node in body.in_order():
            if node.op in _MERGES:
                if all(is_dead(tensor) for tensor in node.inputs if "NextIteration" not in body.nodes[tensor.node].op):
                    dead.add(node.name)
            elif any(map(is_dead, node.inputs)) or not dead.isdisjoint(node.after):
                dead.add(node.name)
    if not switches or dead & body.boundary:
        return False
    moved = {Tensor(name, 1): Tensor(name) for name, side in switches.items() if side and name not in dead}
    for node in body:
        if node.op in _MERGES and node.name not in dead:
            node.after = [name for name in node.after if name not in dead]
            alive = [(index, tensor) for index, tensor in enumerate(node.inputs) if not is_dead(tensor)]
            if len(alive) == 1:
                moved[Tensor(node.name, 1)] = body.add_constant(
                    f"{node.name}/index", np.int32(alive[0][0]), node.output
                )
                _relay(node, alive[0][1])
            else:
                node.inputs = [tensor for _, tensor in alive]
                node.set(N=len(alive))
    for name in switches.keys() - dead:
        node = body.nodes[name]
        node.after.append(body.anchor(node.inputs[1]))  # the condition may itself lie in a branch that is not taken
        _relay(node, node.inputs[0])
    body.redirect(moved)
    for name in dead:
        del body.nodes[name]
    return True


def _relay(node: Node, tensor: Tensor) -> None:
    node.become("RefIdentity" if node.op.startswith("Ref") else "Identity", [tensor], T=node.attr("T"))
