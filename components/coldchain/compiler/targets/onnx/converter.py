"""The worker's side of writing ONNX: tf2onnx, then the contract's names, then a trial load."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from coldchain.compiler.graph.weights import mapped
from coldchain.compiler.targets import Failure, Lowered, failure
from coldchain.compiler.targets.onnx.handlers import HANDLERS
from coldchain.compiler.targets.onnx.text_functions import TEXT_DOMAIN, with_text_functions
from coldchain.compiler.targets.onnx.weights import fold_layouts, take_seeded, write_model
from coldchain.runtimes.onnx import import_onnxruntime, open_onnx
from coldchain_registry.bundle import Contract

OPSET = 18
ML_DOMAIN = "ai.onnx.ml"

_BLAMED = re.compile(r"'tensor\(string\)' .* of operator \((\w+)\)")


def convert_graph(lowered: Lowered, file: Path) -> Failure | None:
    import_onnxruntime()
    import onnx

    contract = lowered.contract
    try:
        try:
            model = _converted(lowered, careful=False)
        except Exception:
            model = _converted(lowered, careful=True)
        if any(node.domain == TEXT_DOMAIN for node in all_nodes(model.graph)):
            model = with_text_functions(model)
        ops = {node.op_type for node in all_nodes(model.graph) if node.domain != ML_DOMAIN}
        if lacking := {op for op in ops if not onnx.defs.has(op, model.opset_import[0].version)}:
            return Failure(lacking=sorted(lacking), message=f"it has no {' or '.join(sorted(lacking))}.")
        _name_inputs_outputs(model.graph, contract)
        weights = {f"{name}:0": value for name, value in mapped(lowered.weights).items()}
        weights |= take_seeded(list(all_graphs(model.graph)), mapped(lowered.seeded))
        readers = Counter(name for node in all_nodes(model.graph) for name in node.input)
        readers.update(item.name for graph in all_graphs(model.graph) for item in graph.output)
        write_model(model, fold_layouts(model.graph, weights, readers), file, lowered.largest_file)
        del model, weights
        open_onnx(file, contract.model_dump(), {"threads": 1})
    except MemoryError:
        raise
    except Exception as error:  # tf2onnx and ONNX Runtime raise all kinds
        blamed = _BLAMED.findall(str(error))
        return failure(RuntimeError(str(error).replace(str(file), file.name)), [*blamed, *(f"{op}V2" for op in blamed)])
    return None


def reported_shapes(file: Path) -> dict[str, tuple[int | None, ...]]:
    """Each output's shape as ONNX Runtime infers it. One of unknown rank looks like a scalar."""
    session = import_onnxruntime().InferenceSession(str(file), providers=["CPUExecutionProvider"])
    return {item.name: tuple(n if isinstance(n, int) else None for n in item.shape) for item in session.get_outputs()}


def all_graphs(graph: Any) -> Iterator[Any]:
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from all_graphs(attribute.g)


def all_nodes(graph: Any) -> Iterator[Any]:
    return (node for inner in all_graphs(graph) for node in inner.node)


def _converted(lowered: Lowered, *, careful: bool) -> Any:
    """A careful tf2onnx survives a failure of one of its optimizers, by copying all the weights before each."""
    import tensorflow as tf
    from tf2onnx import optimizer, tfonnx

    contract, graph_def = lowered.contract, tf.compat.v1.GraphDef.FromString(lowered.file.read_bytes())
    _name_apart(graph_def)
    with tf.Graph().as_default() as imported, _weights_left_in_place():
        tf.import_graph_def(graph_def, name="")
        del graph_def
        graph = tfonnx.process_tf_graph(
            imported,
            continue_on_error=True,
            opset=OPSET,
            input_names=[*(spec.tensor for spec in contract.inputs.values()), *(f"{x}:0" for x in lowered.weights)],
            output_names=[spec.tensor for spec in contract.outputs.values()],
            custom_op_handlers={op: (handler, []) for op, handler in HANDLERS.items()},
        )
        model = optimizer.optimize_graph(graph, catch_errors=careful).make_model("", graph_name="model")
    for loop in (node for node in all_nodes(model.graph) if node.op_type == "Loop"):
        for counter in loop.attribute[0].g.input[:2]:  # tf2onnx may leave out that these are scalars
            counter.type.tensor_type.shape.SetInParent()
    del model.opset_import[1:]
    if any(node.domain == ML_DOMAIN for node in all_nodes(model.graph)):
        model.opset_import.add(domain=ML_DOMAIN, version=2)
    return model


@contextmanager
def _weights_left_in_place() -> Iterator[None]:
    """After each optimizer, tf2onnx copies every node's attributes into a protobuf, which frees no earlier copy.

    That is some fifty copies of the weights. It never reads those of a constant, which becomes an initializer.
    """
    from tf2onnx.graph import Node

    update = Node.update_proto
    Node.update_proto = lambda node, *storage: None if node.is_const() else update(node, *storage)
    try:
        yield
    finally:
        Node.update_proto = update


def _name_apart(graph_def: Any) -> None:
    """An ONNX subgraph sees the names around it, so no function may use a name that another does."""
    for number, function in enumerate(graph_def.library.function):
        prefix, signature = f"f{number}_", function.signature
        for item in (*signature.input_arg, *signature.output_arg, *function.node_def):
            item.name = prefix + item.name
        for node in function.node_def:
            node.input[:] = [prefix + name for name in node.input]
        results = {prefix + name: prefix + tensor for name, tensor in function.ret.items()}
        function.ret.clear()
        function.ret.update(results)
    for nodes in (graph_def.node, *(function.node_def for function in graph_def.library.function)):
        for node in (node for node in nodes if node.op == "If"):
            node.op = "StatelessIf"  # tf2onnx takes an If with no arguments for one that it has already converted


def _name_inputs_outputs(graph: Any, contract: Contract) -> None:
    """Give the inputs and outputs the contract's names and shapes, and put back any input that nothing reads."""
    from onnx import helper

    specs = contract.inputs | contract.outputs
    names = {name: f"{name}/inner" for name in specs} | {spec.tensor: name for name, spec in specs.items()}
    for inner in all_graphs(graph):
        for item in (*inner.input, *inner.output, *inner.initializer, *inner.value_info):
            item.name = names.get(item.name, item.name)
        for node in inner.node:
            node.input[:] = [names.get(name, name) for name in node.input]
            node.output[:] = [names.get(name, name) for name in node.output]
    for side, wanted in ((graph.input, contract.inputs), (graph.output, contract.outputs)):
        types = {item.name: item.type.tensor_type.elem_type for item in side}
        del side[:]
        for name, spec in wanted.items():
            shape = spec.shape and [f"{name}_{axis}" if size is None else size for axis, size in enumerate(spec.shape)]
            side.append(helper.make_tensor_value_info(name, types.get(name) or _element_type(spec.dtype), shape))


def _element_type(dtype: str) -> int:
    import onnx

    name = {"float32": "FLOAT", "bfloat16": "FLOAT", "float64": "DOUBLE"}.get(dtype, dtype.upper())
    return int(onnx.TensorProto.DataType.Value(name))
