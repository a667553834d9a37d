"""The first tensor at which one graph stops computing what another does."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing

import numpy as np
import tensorflow as tf

from coldchain.compiler.checks.differences import agree, describe, distances, largest
from coldchain.compiler.checks.sessions import session_of
from coldchain.compiler.graph.model import Body, Graph
from coldchain.compiler.graph.node import Node, Tensor
from coldchain.compiler.probe_file import Probe
from coldchain.runtimes.arrays import Array, is_float
from coldchain_registry.bundle import VariantCheck

_GLANCE = 64


def first_divergence(right: Sequence[Graph], suspect: Graph, probe: Probe, check: VariantCheck) -> list[str]:
    """A sentence that names the tensor, or none if the graphs cannot be looked into.

    `right` holds forms of the correct graph, and the one most like `suspect` is used. Tensors are matched by name, or
    else by value. The search goes back from the failing outputs and stops at each tensor that agrees, so one that a
    rewrite has rightly given another meaning is passed over.
    """
    names, body = suspect.main.nodes.keys(), suspect.main
    good = max(right, key=lambda graph: len(names & graph.main.nodes.keys()) / len(names | graph.main.nodes.keys()))
    failed = [item for item in check.outputs.items() if item[1].verdict == "fail"]
    failing = {name: item for name, item in failed if item.failed_probe == failed[0][1].failed_probe}
    # A fault may be smaller where it begins than at the output.
    tolerance = min(item.tolerance or 1e-4 for item in failing.values()) / 2
    try:
        expected, found = _tensors(good, probe), _tensors(suspect, probe)
    except (tf.errors.OpError, ValueError, KeyError) as error:
        node = getattr(error, "node_def", None)
        return [f"The first node that fails is {node.name} ({node.op})."] if node else []
    by_shape = defaultdict(list)
    for value in expected.values():
        by_shape[value.shape, value.dtype].append(value)

    def counterpart(tensor: Tensor) -> Array | None:
        same = tensor in expected and good.main.nodes[tensor.node].op == body.nodes[tensor.node].op
        return expected[tensor] if same else None

    def agrees(tensor: Tensor) -> bool:
        value, named = found[tensor], counterpart(tensor)
        others = by_shape[value.shape, value.dtype] if named is None else [named]
        return any(_alike(other, value, tolerance) for other in others)

    differing = {Tensor.parse(suspect.contract.outputs[name].tensor) for name in failing} & found.keys()
    computed = body.descendants(body.inputs) or set(names)

    def earlier(node: Node) -> list[str]:
        onward = [item for item in node.inputs if item.node in computed and (item not in found or not agrees(item))]
        differing.update(item for item in onward if item in found)
        return [item.node for item in onward]

    body.ancestors([tensor.node for tensor in differing], earlier)
    order = {node.name: index for index, node in enumerate(body.in_order())}
    first = min(differing, key=lambda tensor: (order[tensor.node], tensor.port), default=None)
    if first is None:
        return []
    node = body.nodes[first.node]
    how = _how(counterpart(first), found[first])
    return [f"The first tensor that diverges is {first} ({node.op}){how}.{_weights(node, body, good.main)}"]


def _tensors(graph: Graph, probe: Probe) -> dict[Tensor, Array]:
    """The value of each tensor that is computed from the inputs, outside TF1 loops and branches."""
    body = graph.main
    tensors = [
        Tensor(name, port)
        for name in _unconditional(body) & (body.descendants(body.inputs) | set(body.outputs))
        for port, (kind, dtype) in enumerate(body.nodes[name].outputs())
        if dtype.name not in ("resource", "variant") and not kind.startswith(("reserve_space", "batch_"))
    ]
    feed = {spec.tensor: probe.inputs[name] for name, spec in graph.contract.inputs.items()}
    with closing(session_of(graph)) as session:
        values = session.run([str(tensor) for tensor in tensors], feed)
    return {tensor: np.asarray(value) for tensor, value in zip(tensors, values, strict=True)}


def _unconditional(body: Body) -> set[str]:
    loops: dict[str, int] = {}
    branches: dict[str, int] = {}
    for node in body.in_order():
        before = [*(tensor.node for tensor in node.inputs), *node.after]
        loop, branch = (max((depths.get(name, 0) for name in before), default=0) for depths in (loops, branches))
        loops[node.name] = loop + (node.op == "Enter") - (node.op == "Exit")
        branches[node.name] = branch if loop else branch + (node.op == "Switch") - (node.op == "Merge")
    return {name for name in body.nodes if loops[name] <= 0 and branches[name] <= 0}


def _alike(expected: Array, found: Array, tolerance: float) -> bool:
    if expected.shape != found.shape:
        return False
    glance = distances(expected.flat[:_GLANCE], found.flat[:_GLANCE])
    far = 0.1 * largest(expected.flat[: _GLANCE**2]) + 1e-3 if is_float(found) else 0
    return not (glance > far).any() and agree(expected, found, tolerance)


def _how(expected: Array | None, found: Array) -> str:
    if expected is None:
        return ", which equals no tensor of the source's graph"
    if expected.shape != found.shape:
        return f", which is {describe(found)} and not {describe(expected)}"
    error = distances(expected, found).max(initial=0)
    return f", off by {error / (largest(expected) or 1):.2g} of its scale" if 0 < error < np.inf else ""


def _weights(node: Node, body: Body, good: Body) -> str:
    """A sentence that names a constant of `node` that differs from the one of that name in `good`, or ""."""
    for tensor in node.inputs:
        value = body.constant(tensor)
        other = good.constant(tensor) if value is not None and tensor.node in good.nodes else None
        if value is not None and other is not None and not (other.dtype == value.dtype and agree(other, value, 0)):
            return f" Its constant {tensor.node} differs."
    return ""
