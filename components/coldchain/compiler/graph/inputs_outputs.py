"""Giving a graph its inputs and outputs: cutting it, pinning tensors and naming them."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from coldchain.compiler.graph.model import Body, Graph
from coldchain.compiler.graph.node import Tensor, op_def
from coldchain.compiler.graph.shapes import Shapes
from coldchain.runtimes.arrays import Array, as_array
from coldchain_registry.bundle import Contract, TensorSpec
from coldchain_registry.errors import UsageError, suggestion


def find_tensor(body: Body, text: str) -> Tensor:
    """The tensor that a user means by `name` or `name:port`."""
    tensor = Tensor.parse(text)
    if tensor.node not in body.nodes:
        raise UsageError(f"The graph has no tensor {text!r}.{suggestion(tensor.node, body.nodes)}")
    node = body.nodes[tensor.node]
    if op_def(node.op) and tensor.port >= len(node.outputs()):
        raise UsageError(
            f"The graph has no tensor {text!r}: {node.name} is a {node.op} with {len(node.outputs())} outputs."
        )
    return tensor


def pinned_value(tensor: str, text: str, dtype: Any) -> Array:
    """The constant that `--pin TENSOR=TEXT` stands for."""
    if dtype == tf.string:
        return as_array(text)
    try:
        written = np.asarray(json.loads(text.lower()))
        value = written.astype(dtype.as_numpy_dtype)
        if written.dtype.kind in "biuf" and (dtype.is_floating or np.array_equal(value, written)):
            return value
    except (ValueError, TypeError):
        pass
    raise UsageError(f"Cannot pin {tensor} to {text!r}: it is a {dtype.name} tensor. Write true, 3, 0.5 or [1, 2].")


def cut(graph: Graph, contract: Contract, pins: Mapping[Tensor, Array]) -> None:
    """Give the graph the inputs and outputs of `contract`, each a node of its own and name, and drop the rest."""
    body = graph.main
    stand_ins: dict[Tensor, Tensor] = {}
    body.inputs, body.outputs = [], []
    for spec in contract.outputs.values():
        tensor = Tensor.parse(spec.tensor)
        body.outputs.append(body.add("Identity", "output", [tensor], T=tf.as_dtype(spec.dtype)).name)
    for spec in contract.inputs.values():
        node = body.add("Placeholder", "input", dtype=tf.as_dtype(spec.dtype), shape=tf.TensorShape(spec.shape))
        stand_ins[Tensor.parse(spec.tensor)] = node.output
        body.inputs.append(node.name)
    for tensor, value in pins.items():
        stand_ins[tensor] = body.add_constant(f"{tensor.node}/pinned", value)
    # As in Session.run, waiting for a fed placeholder is waiting for nothing.
    fed = {old.node: new.node for old, new in stand_ins.items() if body.nodes[old.node].op.startswith("Placeholder")}
    body.redirect(stand_ins, fed)
    graph.prune()
    apply_contract(graph, contract)


def apply_contract(graph: Graph, contract: Contract) -> None:
    """Set the contract, and rename the main body's inputs and outputs after its own, which are in the same order."""
    body = graph.main
    wanted = [*contract.inputs, *contract.outputs]
    valid = [Body().fresh_name(name) for name in wanted]
    rename_nodes(body, {name: f"{name}/inner" for name in dict.fromkeys(valid) if name in body.nodes})
    rename_nodes(body, dict(zip([*body.inputs, *body.outputs], valid, strict=True)))

    def renamed(specs: dict[str, TensorSpec], nodes: Iterable[str]) -> dict[str, TensorSpec]:
        pairs = zip(specs.items(), nodes, strict=True)
        return {name: spec.model_copy(update={"tensor": f"{node}:0"}) for (name, spec), node in pairs}

    inputs, outputs = renamed(contract.inputs, body.inputs), renamed(contract.outputs, body.outputs)
    graph.contract = Contract(inputs=inputs, outputs=outputs, state=contract.state)


def infer_output_shapes(graph: Graph) -> None:
    """Fill in the rank of outputs that the source leaves unknown, where the graph tells it."""
    shapes = Shapes(graph)
    outputs = {
        name: spec.model_copy(update={"shape": shapes[Tensor.parse(spec.tensor)]}) if spec.shape is None else spec
        for name, spec in graph.contract.outputs.items()
    }
    graph.contract = graph.contract.model_copy(update={"outputs": outputs})


def rename_nodes(body: Body, wanted: Mapping[str, str]) -> dict[str, str]:
    """Give nodes names that are as close to the wanted ones as can be, and return those."""
    names = {}
    for old, name in wanted.items():
        names[old] = body.fresh_name(name)
        body.nodes[names[old]] = body.nodes[old]  # both names are taken until the end, so that neither is reused
    for old, name in names.items():
        body.nodes.pop(old).name = name
    for node in body:
        node.inputs = [Tensor(names.get(tensor.node, tensor.node), tensor.port) for tensor in node.inputs]
        node.after = [names.get(name, name) for name in node.after]
    body.inputs = [names.get(name, name) for name in body.inputs]
    body.outputs = [names.get(name, name) for name in body.outputs]
    return names
