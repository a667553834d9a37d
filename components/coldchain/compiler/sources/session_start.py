"""Restoring a TF1 graph: a session with its variables restored and its tables filled."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from coldchain.compiler.graph.graphdef import to_graph_def
from coldchain.compiler.graph.model import Body, Graph
from coldchain.compiler.graph.node import Node, Tensor, op_def
from coldchain.compiler.graph.session import new_session
from coldchain.compiler.graph.skeleton import Skeleton
from coldchain.compiler.sources.protos import load_failure
from coldchain.compiler.sources.safety import VARIABLE_OPS, scan_set_up
from coldchain.runtimes.arrays import Array, as_array
from coldchain_registry.bundle import Contract
from coldchain_registry.errors import Refused

_TABLE_FILLERS = ("InitializeTable", "LookupTableImport")


@dataclass(frozen=True)
class Saved:
    """A TF1 graph as a file holds it, and what it takes to restore it."""

    format: str
    graph_def: Skeleton
    home: Path
    """The folder whose files it may read."""
    signature: Contract | None = None
    checkpoint: Path | None = None
    saver: Any = None
    assets: dict[str, Array] = field(default_factory=dict)
    """Paths, by the node that is fed each."""
    init_ops: list[str] = field(default_factory=list)


def feeds_in(values: dict[str, Array], session: Any) -> dict[str, Array]:
    present = {op.name for op in session.graph.get_operations()} if values else set()
    return {f"{name}:0": value for name, value in values.items() if name in present}


def start_session(
    saved: Saved,
    whole: Graph,
    contract: Contract,
    pins: dict[Tensor, Array],
    resources: list[str],
    assets: dict[str, Array],
    trusted: bool,
) -> Any:
    """A session with the variables restored and the tables filled."""
    nodes = whole.main.nodes
    feeds = dict(assets)
    restore = []
    if saved.checkpoint and saved.saver and saved.saver.restore_op_name:
        feeds[Tensor.parse(saved.saver.filename_tensor_name).node] = as_array(os.fsencode(saved.checkpoint))
        restore = [Tensor.parse(saved.saver.restore_op_name).node]
    tables = {name for name in resources if nodes[name].op.startswith("HashTable")}
    fillers = [node.name for node in whole.main if node.op.startswith(_TABLE_FILLERS) and node.inputs[0].node in tables]
    init = saved.init_ops or fillers
    if absent := [name for name in [*restore, *init, *feeds] if name not in nodes]:
        raise Refused(f"its graph is incomplete: it lacks {absent[0]}, which loading it needs.")
    scan_set_up(whole, [*restore, *init], feeds, saved.home, trusted)

    named = [Tensor.parse(spec.tensor).node for spec in [*contract.inputs.values(), *contract.outputs.values()]]
    stand_ins = _stand_ins(whole, contract)
    body = Body(nodes | stand_ins)
    needed = body.ancestors([*named, *(tensor.node for tensor in pins), *restore, *init])
    graph_def = _portable(saved.graph_def.message, needed - stand_ins.keys())
    graph_def.node.extend(to_graph_def(Graph(Body(stand_ins))).node)
    try:
        session = new_session(saved.graph_def.part(graph_def))
        if restore:
            session.run(restore, feeds_in(feeds, session))
        elif saved.checkpoint:
            _restore_by_name(session, saved.checkpoint, [nodes[name] for name in sorted(needed)])
        if init:
            session.run(init, feeds_in(assets, session))
    except (ValueError, TypeError, tf.errors.OpError) as error:
        raise load_failure(error) from error
    return session


def _stand_ins(whole: Graph, contract: Contract) -> dict[str, Node]:
    """Placeholders for the inputs that come after an unknown op, with which the graph would not load."""
    tainted = whole.main.descendants(node.name for node in whole.main if op_def(node.op) is None)
    fed = {Tensor.parse(spec.tensor): tf.as_dtype(spec.dtype) for spec in contract.inputs.values()}
    return {
        name: Node(name, "Placeholder").set(dtype=dtype)
        for (name, port), dtype in fed.items()
        if name in tainted and not port
    }


def _portable(graph_def: Any, needed: set[str]) -> Any:
    """The needed nodes without device pins, so that a graph from a GPU cluster loads here whatever else it holds."""
    result = tf.compat.v1.GraphDef(versions=graph_def.versions)
    result.node.extend(proto for proto in graph_def.node if proto.name in needed)
    library = {function.signature.name: function for function in graph_def.library.function}
    pending = list(result.node)
    while pending:
        proto = pending.pop()
        proto.device = ""
        for name in ("_class", "_output_shapes"):
            proto.attr.pop(name, None)
        for name in [proto.op, *Node("", "", attrs=dict(proto.attr)).functions()]:
            if name in library:
                result.library.function.append(library.pop(name))
                pending += result.library.function[-1].node_def
    return result


def _restore_by_name(session: Any, checkpoint: Path, nodes: list[Node]) -> None:
    """Restore a graph that has no saver, as a Hub module has not. A partitioned variable is saved whole."""
    reader = tf.train.load_checkpoint(str(checkpoint))
    variables = [node for node in nodes if node.op in VARIABLE_OPS]
    values = {node.name: reader.get_tensor(node.name) for node in variables if reader.has_tensor(node.name)}
    parts: dict[str, dict[int, Node]] = {}
    for node in variables:
        if node.name not in values and (match := re.fullmatch(r"(.+)/part_(\d+)", node.name)):
            parts.setdefault(match[1], {})[int(match[2])] = node
    for name, pieces in parts.items():
        value, ordered = reader.get_tensor(name), [pieces[index] for index in sorted(pieces)]
        axis = next((i for i, size in enumerate(ordered[0].attr("shape")) if size != value.shape[i]), 0)
        bounds = np.cumsum([node.attr("shape")[axis] for node in ordered])
        if bounds[-1] != value.shape[axis]:
            raise ValueError(f"the parts of the variable {name} do not add up to the saved whole")
        values |= dict(zip([node.name for node in ordered], np.split(value, bounds[:-1], axis), strict=True))
    feeds, writes = {}, []
    with session.graph.as_default():
        for node in variables:
            if node.name in values:
                value = tf.compat.v1.placeholder(node.attr("dtype"))
                feeds[value] = values[node.name]
                writes.append(assign(session.graph.get_tensor_by_name(f"{node.name}:0"), value))
    session.run(writes, feeds)


def assign(handle: Any, value: Any) -> Any:
    """Write to a resource or a reference variable. Returns a tensor that is ready once that is done."""
    if handle.dtype == tf.resource:
        written = tf.raw_ops.AssignVariableOp(resource=handle, value=value)
    else:
        written = tf.raw_ops.Assign(ref=handle, value=value, validate_shape=False)
    with tf.control_dependencies([] if written is None else [written]):
        return tf.identity(0)
