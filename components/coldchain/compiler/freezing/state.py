"""Variables that are both written and needed: scratch space within one call, or state between calls.

If, once its writes are stateless ops, no output depends on the value from before the call, a variable was only scratch
space. Otherwise it is state, which becomes an extra input and output if the user asks for that.
"""

import re
from dataclasses import dataclass
from functools import partial
from typing import Any

import tensorflow as tf

from coldchain.compiler.freezing.functional_writes import WrittenVariable
from coldchain.compiler.freezing.resources import Resources
from coldchain.compiler.freezing.variables import read_variables
from coldchain.compiler.freezing.writes import feeding
from coldchain.compiler.graph.flow import Flow
from coldchain.compiler.graph.inputs_outputs import apply_contract
from coldchain.compiler.graph.model import Graph
from coldchain.compiler.graph.node import Tensor
from coldchain.compiler.sources.base import Source
from coldchain.compiler.sources.session_start import assign
from coldchain.runtimes.arrays import Array, Arrays, Runner
from coldchain_registry.bundle import Contract, TensorSpec
from coldchain_registry.errors import Refused

STATE_FILE = "state.npz"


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
    variables = {root: WrittenVariable(resources, root) for root in roots}
    for root in roots:
        if obstacle := variables[root].obstacle():
            raise Refused(
                f"it keeps state between calls.\n  {complaints[root]}\n"
                f"  --explicit-state cannot turn that into inputs and outputs, because {obstacle}.\n"
                "  If the write belongs to training, fix the flag that guards it with --pin."
            )
    initial = dict(zip(roots, read_variables(resources, roots), strict=True))
    dtypes = {root: tf.as_dtype(value.dtype) for root, value in initial.items()}
    last = {
        root: body.add("Identity", "next_state", [variables[root].functionalize(dtype)], T=dtype).output
        for root, dtype in dtypes.items()
    }
    for root in roots:
        body.nodes[root].become_constant(initial[root])
    resources.retype(dtypes)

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
        body.outputs.append(last.node)
        inputs[name] = outputs[f"next_{name}"] = TensorSpec(tensor="", dtype=dtype.name, shape=initial.shape)
        state.append(State(root, name, f"next_{name}", initial))
    apply_contract(graph, Contract(inputs=inputs, outputs=outputs, state={item.input: item.output for item in state}))
    return state
