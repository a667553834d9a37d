"""Drop the writes that can never reach an output, on this call or a later one.

A write matters only if its variable's value flows into an output, into a condition that an output depends on, or
into another write that matters. Merely being waited for, as batch-norm updates and seed counters are, does not count.
"""

from collections.abc import Iterable

from coldchain.compiler.freezing.resources import Resources, Use
from coldchain.compiler.graph.calls import WHILE_OPS
from coldchain.compiler.graph.flow import Flow, Place
from coldchain.compiler.graph.model import reachable
from coldchain.compiler.graph.node import Tensor


def drop_dead_writes(resources: Resources) -> bool:
    written = [root for root in resources.roots if resources.writes(root)]
    if not written:
        return False
    needed = _ever_needed(resources, written)
    dead = [
        use
        for root in written
        for use in resources.writes(root)
        if root not in needed or _is_read_only(resources, root)
    ]
    kept = {id(use.node) for root in written if root in needed for use in resources.writes(root) if use not in dead}
    dropped = [_drop(resources, use) for use in dead if id(use.node) not in kept and use.writes]
    resources.graph.prune()
    return any(dropped)


def _ever_needed(resources: Resources, written: list[str]) -> set[str]:
    """What feeds the outputs, directly or by being written to a variable that does."""
    flow, wanted = resources.flow, set(resources.graph.main.outputs)
    while True:
        needed, count = feeding(flow, wanted), len(wanted)
        for use in (use for root in written if root in needed for use in resources.writes(root)):
            scope, node = use.scope, use.node
            while scope:  # inside a loop or a branch, all that goes into that may matter
                scope, node = flow.callers[scope]
            wanted |= {tensor.node for tensor in node.inputs} if use.scope else {node.name}
        if len(wanted) == count:
            return needed


def _is_read_only(resources: Resources, root: str) -> bool:
    """Whether `root` is a read-only table. It was filled on opening the source, so filling it again does nothing."""
    return resources.graph.main.nodes[root].op.startswith("HashTable")


def _drop(resources: Resources, use: Use) -> bool:
    node, body = use.node, resources.flow.bodies[use.scope]
    handle = node.inputs[use.index]
    if not node.outputs():
        node.after.append(body.anchor(handle))
        node.become("NoOp", [])
    elif node.op == "RngReadAndSkip":
        node.become("ReadVariableOp", [handle], dtype=node.outputs()[0][1])
    elif body.dtype(handle).name != "resource":
        node.become("Identity", [handle], T=body.dtype(handle))
    else:
        return False
    return True


def feeding(flow: Flow, outputs: Iterable[str]) -> set[str]:
    """The nodes of the main body whose values can affect the nodes `outputs`."""
    # A place is either needed for its value, or only awaited: then just the conditions that let it run are needed.
    seen = reachable([(Place("", Tensor(name)), True) for name in outputs], lambda item: _dependencies(flow, *item))
    return {place.tensor.node for place, for_value in seen if for_value and not place.scope}


def _dependencies(flow: Flow, place: Place, for_value: bool) -> list[tuple[Place, bool]]:
    node, scope = flow.node(place), place.scope
    inputs = [Place(scope, tensor) for tensor in node.inputs]
    found = [(Place(scope, Tensor(name)), False) for name in node.after]
    if node.op.endswith("Switch"):
        found.append((inputs[1], True))
    if not for_value or node.op == "VarIsInitializedOp":
        return found + [(earlier, False) for earlier in inputs]
    if node.op.startswith("FusedBatchNorm") and node.attr("is_training") and place.tensor.port not in (1, 2):
        # In training mode the stored statistics go only into their own next values, which are outputs 1 and 2.
        return found + [(earlier, index < 3) for index, earlier in enumerate(inputs)]
    relayed = flow.sources.get(place)
    if not relayed:
        return found + [(earlier, True) for earlier in inputs]
    if node.op in WHILE_OPS:
        cond = node.attr("cond")
        found.append((Place(cond, Tensor(flow.bodies[cond].outputs[0])), True))
    elif node.functions():
        found.append((inputs[0], True))
    return found + [(earlier, True) for earlier in relayed]
