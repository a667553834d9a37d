"""The layers of an ONNX file, which are its ops with weights: measuring them, and mixing their precisions."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from coldchain.compiler.probe_file import read_inputs
from coldchain.compiler.targets.onnx.converter import all_graphs, all_nodes
from coldchain.compiler.targets.onnx.weights import transposed
from coldchain.compiler.targets.quantizing import refusing_for, with_followers, work_of
from coldchain.runtimes.arrays import Arrays
from coldchain.runtimes.onnx import as_onnx_takes, import_onnxruntime
from coldchain_registry.bundle import Contract

WEIGHT_INPUT = {"Conv": 1, "Gather": 0, "Gemm": 1, "LSTM": 1, "MatMul": 1}


def load_untied(file: Path) -> Any:
    """The model, with a copy of its own for each layer that reads tied weights transposed, as far as those fit.

    A quantizer knows a layer by the weights that it reads directly.
    """
    import onnx

    model, room = onnx.load(file), onnx.checker.MAXIMUM_PROTOBUF - file.stat().st_size
    weights = {item.name: item for item in model.graph.initializer}
    for node in [node for node in model.graph.node if node.op_type == "Transpose" and node.input[0] in weights]:
        value = onnx.numpy_helper.to_array(weights[node.input[0]])
        if value.nbytes < room:
            room -= value.nbytes
            model.graph.initializer.append(onnx.numpy_helper.from_array(transposed(value, node), node.output[0]))
            model.graph.node.remove(node)
    drop_unread_weights(model)
    return model


def find_layers(model: Any) -> dict[str, tuple[Any, Any]]:
    """Each layer's node and weight, by the name of its first output. Those inside loops and branches are left out."""
    weights = {item.name: item for item in model.graph.initializer if item.data_type == 1 and len(item.dims) > 1}
    return {
        first_output(node): (node, weights[node.input[WEIGHT_INPUT[node.op_type]]])
        for node in model.graph.node
        if node.op_type in WEIGHT_INPUT and node.input[WEIGHT_INPUT[node.op_type]] in weights
    }


def first_output(node: Any) -> str:
    return str(next(filter(None, node.output)))


def following(model: Any, chosen: Iterable[str]) -> set[str]:
    """The `chosen` layers and the nodes that follow each, by the names of their first outputs."""
    makers = {name: first_output(node) for node in model.graph.node for name in node.output}
    nodes = ((first_output(node), [makers[x] for x in node.input if x and x in makers]) for node in model.graph.node)
    return with_followers(nodes, find_layers(model), set(chosen))


def drop_unread_weights(model: Any) -> None:
    read = {name for node in all_nodes(model.graph) for name in node.input}
    read |= {item.name for graph in all_graphs(model.graph) for item in graph.output}
    for number in reversed(range(len(model.graph.initializer))):
        if model.graph.initializer[number].name not in read:
            del model.graph.initializer[number]


def observed(model: Any, tensors: Iterable[str], feeds: Iterable[Arrays]) -> Iterator[Arrays]:
    """The values of inner float32 tensors in each call."""
    import onnx

    onnxruntime, names, count = import_onnxruntime(), sorted(set(tensors)), len(model.graph.output)
    shown = {item.name for item in model.graph.output}
    model.graph.output.extend(onnx.helper.make_tensor_value_info(name, 1, None) for name in names if name not in shown)
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    del model.graph.output[count:]
    for feed in feeds:
        yield dict(zip(names, session.run(names, as_onnx_takes(feed)), strict=True))


def layer_work(full: Path, calls: Path, contract: Contract) -> dict[str, int]:
    """How much work each layer is in the first call."""
    with refusing_for("ONNX Runtime"):
        layers, work = find_layers(model := load_untied(full)), {}
        for results in observed(model, layers, [next(read_inputs(calls, contract)).inputs]) if layers else ():
            for name, (node, weight) in layers.items():
                positions = results[name].size // max(1, results[name].shape[1 if node.op_type == "Conv" else -1])
                work[name] = 1 if node.op_type == "Gather" else work_of(int(np.prod(weight.dims)), positions)
        return work


def mix_layers(full: Path, lowered: Path, file: Path, kept: list[str], exact: list[str]) -> None:
    """Write `lowered` with the `kept` layers as they are in `full`. Quantizing leaves each tensor its name."""
    import onnx

    with refusing_for("ONNX Runtime"):
        original, model = load_untied(full), onnx.load(lowered)
        restored = following(original, kept)
        floats = [node for node in original.graph.node if first_output(node) in restored]
        makers = {name: node for node in (*model.graph.node, *floats) for name in node.output if name}
        weights = {item.name: item for item in model.graph.initializer}
        read = {name for node in floats for name in node.input}
        weights |= {item.name: item for item in original.graph.initializer if item.name in read - makers.keys()}
        for node in original.graph.node:  # a quantizer may have dropped a node that a restored one reads
            makers |= {name: node for name in node.output if name and name not in makers}
        nodes, read = _needed(makers, [item.name for item in model.graph.output])
        weights = {item.name: item for item in original.graph.initializer} | weights
        used = [item for name, item in weights.items() if name in read and name not in makers]
        graph = onnx.helper.make_graph(nodes, model.graph.name, model.graph.input, model.graph.output, used)
        onnx.save(onnx.helper.make_model(graph, ir_version=model.ir_version, opset_imports=model.opset_import), file)


def _needed(makers: dict[str, Any], outputs: list[str]) -> tuple[list[Any], set[str]]:
    """The nodes that the outputs depend on, in an order that they can run in, and the tensors that they read."""
    nodes, read, seen = [], set(), set()
    pending: list[Any] = list(outputs)
    while pending:
        if not isinstance(item := pending.pop(), str):
            nodes.append(item)
            continue
        read.add(item)
        if (node := makers.get(item)) is not None and first_output(node) not in seen:
            seen.add(first_output(node))
            bodies = [attribute.g for attribute in node.attribute if attribute.HasField("g")]
            pending += [node, *node.input, *(name for body in bodies for x in all_nodes(body) for name in x.input)]
            pending += [x.name for body in bodies for graph in all_graphs(body) for x in graph.output]
    return nodes, read
