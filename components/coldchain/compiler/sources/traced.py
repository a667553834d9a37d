"""A source made from a Python callable: how Keras models and TF2 SavedModels hand over their graph."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from coldchain.compiler.graph.calls import inline_calls
from coldchain.compiler.graph.errors import brief
from coldchain.compiler.graph.graphdef import from_graph_def
from coldchain.compiler.graph.inputs_outputs import cut, rename_nodes
from coldchain.compiler.graph.model import Graph
from coldchain.compiler.graph.node import Tensor
from coldchain.compiler.graph.session import import_into_function
from coldchain.compiler.graph.shapes import Shapes
from coldchain.compiler.portable.composite import dense_call, to_parts
from coldchain.compiler.sources.base import HandleOp, Source
from coldchain.compiler.sources.choose_inputs_outputs import choose_contract
from coldchain.compiler.sources.safety import scan_call
from coldchain.config.recipe import Recipe
from coldchain.runtimes.arrays import Array, Arrays, Runner, as_array
from coldchain_registry.bundle import Contract, TensorSpec
from coldchain_registry.errors import Refused

NamedCall = Callable[[dict[str, Any]], dict[str, Any]]
"""Calls a model with named tensors, dense or not, and returns named tensors."""


def traced_source(kind: str, call: NamedCall, specs: Mapping[str, Any], home: Path, recipe: Recipe) -> Source:
    dense_specs, dense = to_parts(specs), dense_call(call, specs)
    try:
        function = tf.function(dense).get_concrete_function(*dense_specs.values())
    except Exception as error:  # the model's own Python code runs here, and may raise anything
        raise Refused(f"it cannot be traced into a graph: {brief(error)}") from error

    graph, handles = _graph_of(function)
    declared = Contract(
        inputs={name: _spec(tensor) for name, tensor in zip(dense_specs, function.inputs, strict=False)},
        outputs=dict(zip(sorted(function.structured_outputs), map(_spec, function.outputs), strict=True)),
    )
    declared = declared.model_copy(
        update={"outputs": {name: declared.outputs[name] for name in function.structured_outputs}}
    )
    inline_calls(graph)
    contract, pins = choose_contract(graph.main, declared, recipe, Shapes(graph).__getitem__, handles)
    nodes = {name: graph.main.nodes[name] for name in handles}
    cut(graph, contract, pins)
    scan_call(graph, home, recipe.trust_source)

    # Cutting drops some of them, and renames one whose name an input or an output takes.
    handles = {node.name: handles[name] for name, node in nodes.items() if graph.main.nodes.get(node.name) is node}
    run = _whole_runner(dense, declared, contract, pins) or _cut_runner(graph, handles)

    def on_handles(requests: Sequence[tuple[str, HandleOp]]) -> list[Any]:
        return [tf.nest.map_structure(_view, op(handles[name])) for name, op in requests]

    return Source(kind, graph, run, {name: name for name in handles}, on_handles)


def _graph_of(function: Any) -> tuple[Graph, dict[str, Any]]:
    """A concrete function's graph, and the live handle for each placeholder that stands for a resource."""
    graph = from_graph_def(function.graph.as_graph_def())
    for tensor in function.outputs:
        graph.main.nodes[tensor.op.name].after += [
            op.name for op in function.graph.control_outputs if op is not tensor.op
        ]
    graph.main.inputs = [tensor.op.name for tensor in function.inputs]
    graph.main.outputs = [tensor.op.name for tensor in function.outputs]
    values = function.captured_inputs
    captured = dict(zip(graph.main.inputs[len(graph.main.inputs) - len(values) :], values, strict=True))
    # TensorFlow numbers what a function captures by a count that runs through the whole process.
    variables = {id(variable.handle): variable.name.removesuffix(":0") for variable in function.variables}
    names = rename_nodes(graph.main, {name: variables.get(id(value), "captured") for name, value in captured.items()})
    for name, value in captured.items():
        if value.dtype != tf.resource:
            graph.main.nodes[names[name]].become_constant(_array(value))
    return graph, {names[name]: value for name, value in captured.items() if value.dtype == tf.resource}


def _spec(tensor: Any) -> TensorSpec:
    shape = None if tensor.shape.rank is None else tuple(tensor.shape.as_list())
    return TensorSpec(tensor=tensor.name, dtype=tensor.dtype.name, shape=shape)


def _array(tensor: Any) -> Array:
    return as_array(tensor.numpy())


def _view(tensor: Any) -> Array:
    """An array that shares a weight's memory. TensorFlow copies a variable before it changes one that is shared."""
    return as_array(np.asarray(tensor)) if tensor.dtype.is_floating or tensor.dtype.is_integer else _array(tensor)


def _tensor(value: Array, spec: TensorSpec) -> Any:
    return tf.convert_to_tensor(value, tf.as_dtype(spec.dtype))


def _whole_runner(
    call: Callable[..., Any], declared: Contract, contract: Contract, pins: dict[Tensor, Array]
) -> Runner | None:
    """Run the model's own code eagerly. None if it is cut at an inner tensor, which only its graph can feed or read."""
    fed = {spec.tensor: name for name, spec in contract.inputs.items()}
    pinned = {str(tensor): value for tensor, value in pins.items()}
    fetched = {spec.tensor: name for name, spec in declared.outputs.items()}
    if fed.keys() | pinned.keys() != {spec.tensor for spec in declared.inputs.values()}:
        return None
    if any(spec.tensor not in fetched for spec in contract.outputs.values()):
        return None

    def run(feed: Arrays) -> Arrays:
        values = pinned | {tensor: feed[name] for tensor, name in fed.items()}
        with tf.device("/CPU:0"):
            results = call(*(_tensor(values[spec.tensor], spec) for spec in declared.inputs.values()))
        return {name: _array(results[fetched[spec.tensor]]) for name, spec in contract.outputs.items()}

    return run


def _cut_runner(graph: Graph, handles: dict[str, Any]) -> Runner:
    live = graph.copy()
    live.main.inputs += handles
    contract = graph.contract
    function = tf.function(
        lambda *tensors: import_into_function(live, [*tensors, *map(tf.identity, handles.values())]),
        input_signature=[tf.TensorSpec(spec.shape, spec.dtype) for spec in contract.inputs.values()],
        autograph=False,
    )

    def run(feed: Arrays) -> Arrays:
        results = function(*(_tensor(feed[name], spec) for name, spec in contract.inputs.items()))
        return dict(zip(contract.outputs, map(_array, results), strict=True))

    return run
