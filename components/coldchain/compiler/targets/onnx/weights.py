"""Putting the weights into a model that was converted without them, and writing it."""

from collections import Counter
from pathlib import Path
from typing import Any

from coldchain.compiler.graph.skeleton import Skeleton
from coldchain.compiler.graph.weights import store
from coldchain.runtimes.arrays import Array, Arrays

DATA_SUFFIX = ".data"


def take_seeded(graphs: list[Any], seeded: dict[int, Array]) -> Arrays:
    """Let the stand-ins in loops and branches read their weights from the main graph. Returns those by name."""
    weights: Arrays = {}
    for graph in graphs:
        for node in graph.node:
            seeds = [item.f for item in node.attribute if item.name == "seed" and node.op_type == "RandomUniform"]
            if seeds and seeds[0] in seeded:
                weights[name := f"{node.output[0]}/weights_{len(weights)}"] = seeded[seeds[0]]
                node.op_type, node.input[:] = "Identity", [name]
                node.ClearField("attribute")
    return weights


def fold_layouts(graph: Any, weights: Arrays, readers: Counter[str]) -> Arrays:
    """Take out the nodes that only rearrange a weight, and return the weights as the rest reads them.

    A weight that has another reader too stays as it is, and so is stored once. ONNX Runtime rearranges it as it loads.
    """
    from onnx import numpy_helper

    weights, known = dict(weights), {item.name: item for item in graph.initializer}
    outputs, folded = {item.name for item in graph.output}, []
    for number, node in enumerate(graph.node):
        if not node.input or node.input[0] not in weights or readers[node.input[0]] > 1 or node.output[0] in outputs:
            continue
        value: Array = weights[node.input[0]]
        if node.op_type == "Transpose":
            value = transposed(value, node)
        elif node.op_type == "Reshape" and node.input[1] in known:
            value = value.reshape(numpy_helper.to_array(known[node.input[1]]))
            readers[node.input[1]] -= 1
        else:
            continue
        del weights[node.input[0]]
        weights[node.output[0]] = value
        folded.append(number)
    for number in reversed(folded):
        del graph.node[number]
    for number in reversed(range(len(graph.initializer))):
        if not readers[graph.initializer[number].name]:
            del graph.initializer[number]
    return {name: value for name, value in weights.items() if readers[name]}


def transposed(value: Array, node: Any) -> Array:
    """What a Transpose node makes of `value`."""
    return value.transpose(list(node.attribute[0].ints) if node.attribute else None)


def write_model(model: Any, weights: Arrays, file: Path, largest_file: int) -> None:
    """Weights that would make the file too large go beside it, as ONNX's external data."""
    from onnx import TensorProto, helper

    skeleton, data = Skeleton(model), file.with_name(file.name + DATA_SUFFIX)
    tensors = {
        name: model.graph.initializer.add(
            name=name,
            data_type=helper.np_dtype_to_tensor_dtype(value.dtype),
            dims=value.shape,
            raw_data=skeleton.mark(value),
        )
        for name, value in weights.items()
    }
    data.unlink(missing_ok=True)
    if skeleton.size_bytes() > largest_file:
        for name, place in store(weights, data).items():
            tensors[name].ClearField("raw_data")
            tensors[name].data_location = TensorProto.EXTERNAL
            for key, value in {"location": data.name, "offset": place.offset, "length": weights[name].nbytes}.items():
                tensors[name].external_data.add(key=key, value=str(value))
    skeleton.write(file)
