"""Drop the control edges that ordered reads and writes of variables, which a frozen graph no longer has.

Edges stay where they still mean something: those from inside TF1 loops and branches, which decide whether a node
runs at all, and those from stateful ops such as assertions.
"""

from coldchain.compiler.graph.graphdef import is_stateful
from coldchain.compiler.graph.model import Body, Graph

_TF1_FLOW = ("Switch", "RefSwitch", "Enter", "RefEnter")


def drop_control_edges(graph: Graph) -> bool:
    return any([_drop(graph, body) for body in graph.bodies()])  # noqa: C419 - every body must be visited


def _drop(graph: Graph, body: Body) -> bool:
    conditional = body.descendants(node.name for node in body if node.op in _TF1_FLOW)
    stateful = {node.name for node in body if is_stateful(node, graph)}
    # For each other node, the stateful ones that it waits for. Whatever waited for it takes those over.
    awaited: dict[str, set[str]] = {}
    changed = False
    for node in body.in_order():
        kept = set()
        for name in node.after:
            kept |= {name} if name in conditional or name in stateful else awaited[name]
        if node.name in stateful:
            awaited[node.name] = {node.name}
        else:
            awaited[node.name] = kept.union(*(awaited.get(tensor.node, ()) for tensor in node.inputs))
        if kept != set(node.after):
            node.after, changed = sorted(kept), True
    effects = sorted(set().union(*({name} if name in conditional else awaited[name] for name in body.effects)))
    changed |= effects != body.effects
    body.effects = effects
    return changed
