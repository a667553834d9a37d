"""Compute in float32 what a graph computes in a float type that the target lacks."""

from collections.abc import Collection
from typing import Any

import numpy as np
import tensorflow as tf

from coldchain.compiler.graph.model import Graph
from coldchain.compiler.graph.node import Tensor, op_def
from coldchain_registry.errors import Refused


def compute_in_float32(graph: Graph, dtypes: Collection[Any], kept_in_contract: Collection[Any] = ()) -> list[str]:
    """Replace `dtypes` everywhere, but for inputs and outputs of a type in `kept_in_contract`. Returns notes."""
    found = {dtype for node in graph.nodes() for _, dtype in node.outputs() if dtype in dtypes}
    if not found:
        return []
    main = graph.main
    original = {name: main.dtype(Tensor(name)) for name in [*main.inputs, *main.outputs]}
    for node in graph.nodes():
        if node.op == "Bitcast" and found & {node.attr("T"), node.attr("type")}:
            raise Refused(f"{node.name} reads the bits of a float type that this target lacks.")
        if node.value is not None and node.attr("dtype") in found:
            node.become_constant(_narrowed(node.name, node.value))
        for item in op_def(node.op).attr:
            if item.type == "type" and node.attr(item.name) in found:
                node.set(**{item.name: tf.float32})
            elif item.type == "list(type)":
                node.set(**{item.name: [tf.float32 if dtype in found else dtype for dtype in node.attr(item.name)]})
    for name, dtype in original.items():
        if dtype in found and dtype in kept_in_contract:
            _restore_type(graph, name, dtype)
    changed = sorted(dtype.name for dtype in found if dtype in original.values() and dtype not in kept_in_contract)
    notes = [f"It computes in float32 what the source computes in {' and '.join(sorted(d.name for d in found))}."]
    return notes + [f"Inputs and outputs of type {name} are float32." for name in changed]


def _narrowed(name: str, value: Any) -> Any:
    with np.errstate(over="ignore"):
        narrow = value.astype(np.float32)
    if np.any(np.isinf(narrow) & ~np.isinf(value)):
        raise Refused(f"the constant {name} is too large for float32, and this target has no float64.")
    return narrow


def _restore_type(graph: Graph, name: str, dtype: Any) -> None:
    body, node = graph.main, graph.main.nodes[name]
    if node.op == "Placeholder":
        cast = body.add("Cast", f"{name}/float32", SrcT=dtype, DstT=tf.float32)
        body.redirect({node.output: cast.output})
        cast.inputs = [node.set(dtype=dtype).output]
    else:
        cast = body.add("Cast", f"{name}/{dtype.name}", node.inputs, SrcT=tf.float32, DstT=dtype)
        node.become("Identity", [cast.output], T=dtype)
