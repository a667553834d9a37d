"""Variables that are both written and needed: scratch space within one call, or state between calls.

Each write becomes a plain op that computes the variable's next value, and each read takes the latest value before it.
If no output then depends on the value from before the call, the variable was only scratch space. Otherwise it is
state, which becomes an extra input and output if the user asks for that.
"""

import re
from dataclasses import dataclass
from functools import partial
from typing import Any

import tensorflow as tf

from coldchain.arrays import Array, Arrays, Runner
from coldchain.freezing.resources import READ_OPS, Resources, Use
from coldchain.freezing.variables import read_plainly, read_variables
from coldchain.freezing.writes import feeding
from coldchain.graph.ends import name_ends
from coldchain.graph.flow import Flow
from coldchain.graph.model import Body, Graph
from coldchain.graph.node import Node, Tensor
from coldchain.sources.base import Source
from coldchain.sources.in_session import assign
from coldchain_registry.bundle import Contract, TensorSpec
from coldchain_registry.errors import Refused

STATE_FILE = "state.npz"
_UPDATES = {
    "AssignVariableOp": "Identity",
    "Assign": "Identity",
    "AssignAddVariableOp": "AddV2",
    "AssignAdd": "AddV2",
    "AssignSubVariableOp": "Sub",
    "AssignSub": "Sub",
}


@dataclass(frozen=True)
class State:
    root: str
    input: str
    output: str
    initial: Array


def make_state_explicit(graph: Graph, source: Source, *, allowed: bool) -> list[State]:
    resources = Resources(graph, source)
    roots = [root for root in resources.roots if resources.writes(root)]
    if not roots:
        return []
    body = graph.main
    complaints = {root: _complaint(resources, root) for root in roots}
    for root in roots:
        if obstacle := _obstacle(resources, root):
            raise Refused(
                f"it keeps state between calls.\n  {complaints[root]}\n"
                f"  --explicit-state cannot turn that into inputs and outputs, because {obstacle}.\n"
                "  If the write belongs to training, fix the flag that guards it with --pin."
            )
    initial = dict(zip(roots, read_variables(resources, roots), strict=True))
    last = {root: _thread(resources, root, initial[root]) for root in roots}
    resources.retype({root: tf.as_dtype(value.dtype) for root, value in initial.items()})

    carried: list[str] = []
    while True:  # state can also be needed only to compute other state
        needed = feeding(Flow(graph), [*body.outputs, *(last[root].node for root in carried)])
        if carried == (carried := [root for root in roots if root in needed]):
            break
    if carried and not allowed:
        raise Refused(
            "\n  ".join(["it keeps state between calls.", *(complaints[root] for root in carried[:4])])
            + "\n  Pass --explicit-state to turn that state into inputs and outputs."
        )
    return _expose(graph, source, {root: (last[root], initial[root]) for root in carried})


def stateless_runner(source: Source, state: list[State]) -> Runner:
    """Run the source as a function of its state: set the variables, call it, and read them back."""

    def read(item: State, handle: Any) -> Any:
        if handle.dtype != tf.resource:
            return tf.identity(handle)
        return tf.raw_ops.ReadVariableOp(resource=handle, dtype=tf.as_dtype(item.initial.dtype))

    def run(feed: Arrays) -> Arrays:
        source.on_handles([(item.root, partial(assign, value=feed[item.input])) for item in state])
        results = source.run(feed)
        after = source.on_handles([(item.root, partial(read, item)) for item in state])
        return results | {item.output: value for item, value in zip(state, after, strict=True)}

    return run


def _complaint(resources: Resources, root: str) -> str:
    graph, write = resources.graph, resources.writes(root)[0].node
    pairs = zip(graph.contract.outputs, graph.main.outputs, strict=True)
    reader = next((f'output "{name}"' for name, node in pairs if root in feeding(resources.flow, [node])), "the model")
    writer = write.name if write.op in write.name else f"{write.name} ({write.op})"
    return f"{writer} writes {resources.source.resources[root]}, which {reader} reads on the next call."


def _accesses(resources: Resources, root: str) -> list[tuple[Node, int]]:
    """The main body's nodes that take the variable itself, each with the input that it takes it as."""
    body, reference = resources.graph.main, resources.is_reference(root)
    aliases = {root}
    found = []
    for node in body.in_order():
        for index, tensor in enumerate(node.inputs):
            if tensor.node in aliases and node.op == ("RefIdentity" if reference else "Identity"):
                aliases.add(node.name)
            elif tensor.node in aliases:
                found.append((node, index))
    return found


def _obstacle(resources: Resources, root: str) -> str | None:
    """What prevents threading a plain value through the variable's reads and writes, if anything."""
    body, writes = resources.graph.main, resources.writes(root)
    conditional = body.descendants(node.name for node in body if node.op.endswith("Switch"))
    direct = {node.name for node, _ in _accesses(resources, root)}
    if resources.is_table(root):
        return "it is a lookup table"
    for use in resources.uses[root]:
        if use.node.op not in READ_OPS and use.node.op not in _UPDATES:
            return f"{use.node.op} has no plain equivalent"
        if use.writes and (use.scope or use.node.name not in direct or _may_be_skipped(body, use.node, conditional)):
            return "the write is inside a loop or a branch"
    before = {use.node.name: body.ancestors([use.node.name]) for use in writes}
    after = {use.node.name: body.descendants([use.node.name]) for use in writes}
    for name in direct:
        for write in before:
            if name not in before[write] and name not in after[write]:
                return f"the graph does not say whether {name} or {write} runs first"
    return None


def _may_be_skipped(body: Body, node: Node, conditional: set[str]) -> bool:
    """Whether a node lies inside a TF1 loop or branch, rather than after one."""

    def inside(item: Node) -> list[str]:
        earlier = [*(tensor.node for tensor in item.inputs), *item.after]
        return [] if item.op.endswith(("Exit", "Merge")) else [name for name in earlier if name in conditional]

    return any(body.nodes[name].op.endswith("Switch") for name in body.ancestors([node.name], inside))


def _thread(resources: Resources, root: str, initial: Array) -> Tensor:
    """Rewrite the variable's reads and writes into plain ops, and return its value after the call."""
    body, dtype = resources.graph.main, tf.as_dtype(initial.dtype)
    writes = sorted((use.node for use in resources.writes(root)), key=lambda node: len(body.ancestors([node.name])))
    later = [(write, body.descendants([write.name]) - {write.name}) for write in writes]
    for node, index in _accesses(resources, root):
        node.inputs[index] = next((write.output for write, after in later[::-1] if node.name in after), Tensor(root))
    for use in resources.uses[root]:
        if use.writes:
            _write_plainly(use, dtype)
        else:
            read_plainly(resources.flow.bodies[use.scope], use, dtype)
    body.nodes[root].become_constant(initial)
    return writes[-1].output


def _write_plainly(use: Use, dtype: Any) -> None:
    op = _UPDATES[use.node.op]
    use.node.become(op, use.node.inputs[1:] if op == "Identity" else use.node.inputs, T=dtype)


def _expose(graph: Graph, source: Source, carried: dict[str, tuple[Tensor, Array]]) -> list[State]:
    if not carried:
        return []
    body, contract = graph.main, graph.contract
    inputs, outputs, state = dict(contract.inputs), dict(contract.outputs), []
    for root, (last, initial) in carried.items():
        name = base = "state_" + re.sub(r"\W+", "_", source.resources[root], flags=re.ASCII)
        while name in inputs or f"next_{name}" in outputs:
            name = f"{base}_{len(inputs)}" if name == base else f"{name}_"
        dtype = tf.as_dtype(initial.dtype)
        body.nodes[root].become("Placeholder", [], dtype=dtype, shape=tf.TensorShape(initial.shape)).after = []
        body.inputs.append(root)
        body.outputs.append(body.add("Identity", "next_state", [last], T=dtype).name)
        inputs[name] = outputs[f"next_{name}"] = TensorSpec(tensor="", dtype=dtype.name, shape=initial.shape)
        state.append(State(root, name, f"next_{name}", initial))
    name_ends(graph, Contract(inputs=inputs, outputs=outputs, state={item.input: item.output for item in state}))
    return state
