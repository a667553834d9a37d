"""TF.js's graph-model format: the graph as JSON in model.json, and its constants in shards beside it."""

import json
import tempfile
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf.json_format import MessageToDict

from coldchain.compiler.graph.model import Body, Graph
from coldchain.compiler.graph.node import Node, Tensor, op_def
from coldchain.compiler.targets.refusals import LacksOps
from coldchain.runtimes.arrays import Array
from coldchain.runtimes.tfjs.encoding import encode
from coldchain_registry.bundle import TensorSpec

SHARD_BYTES = 4 << 20
_SMALLEST_HALVED = 256
_INT32 = np.iinfo(np.int32)
_SLICES = frozenset({"StridedSlice", "Slice"})

Json = dict[str, Any]


def write_model(graph: Graph, file: Path, *, halve_weights: bool = False, unlisted: str | None = None) -> None:
    """The output `unlisted` is left out of the signature, so that it is computed only for a caller who names it."""
    # TF.js keeps the constants of all functions in one table, so every name must be unique in the whole model.
    bodies = {"": graph.main} | {f"{name}/": body for name, body in graph.functions.items()}
    weights = []
    with tempfile.TemporaryFile() as content:
        for prefix, body in bodies.items():
            readers = body.consumers()
            for node in body:
                if node.value is not None:
                    spec, data = _weight(_in_32_bits(node.value, node.name, readers[node.name]), halve_weights)
                    weights.append({"name": prefix + node.name, **spec})
                    content.write(data)
        count = -(-content.tell() // SHARD_BYTES)
        shards = [f"group1-shard{number + 1}of{count}.bin" for number in range(count)]
        content.seek(0)
        for name in shards:
            file.with_name(name).write_bytes(content.read(SHARD_BYTES))
    outputs = {name: spec for name, spec in graph.contract.outputs.items() if name != unlisted}
    sides = {"inputs": graph.contract.inputs, "outputs": outputs}
    model = {
        "format": "graph-model",
        "generatedBy": tf.__version__,
        "convertedBy": "Coldchain",
        "signature": {side: {name: _end(spec) for name, spec in specs.items()} for side, specs in sides.items()},
        "modelTopology": {
            "node": [_node(node, str) for node in graph.main.in_order()],
            "library": {"function": [_function(name, body) for name, body in graph.functions.items()]},
            "versions": {"producer": graph.producer},
        },
        "weightsManifest": [{"paths": shards, "weights": weights}],
    }
    file.write_text(json.dumps(model, separators=(",", ":")), encoding="utf-8")


def _in_32_bits(value: Array, name: str, readers: Collection[Node]) -> Array:
    if (
        value.dtype.kind not in "iu"
        or not value.size
        or _INT32.min <= int(value.min()) <= int(value.max()) <= _INT32.max
    ):
        return value
    if culprits := [reader.name for reader in readers if reader.op not in _SLICES]:
        raise LacksOps(f"the constant {name} does not fit in 32 bits, and TF.js has no wider integers.", culprits)
    return value.clip(_INT32.min, _INT32.max)  # a slice that goes to "the end"


def _weight(value: Array, halve: bool) -> tuple[Json, bytes]:
    dtype, data = encode(value)
    spec = {"shape": value.shape, "dtype": dtype}
    if halve and dtype == "float32" and value.size >= _SMALLEST_HALVED and np.abs(value).max() <= 65504:
        return spec | {"quantization": {"dtype": "float16", "original_dtype": dtype}}, value.astype("<f2").tobytes()
    return spec, data


def _end(spec: TensorSpec) -> Json:
    shape = MessageToDict(tf.TensorShape(spec.shape).as_proto())
    return {"name": spec.tensor, "dtype": _type_name(tf.as_dtype(spec.dtype)), "tensorShape": shape}


def _type_name(dtype: Any) -> str:
    if dtype.is_integer or dtype.is_floating:
        return "DT_INT32" if dtype.is_integer else "DT_FLOAT"
    return f"DT_{dtype.name.upper()}"


def _node(node: Node, named: Callable[[str], str]) -> Json:
    """TF.js's defaults are not always TensorFlow's, so every attribute is written."""
    defaults = {item.name: item.default_value for item in op_def(node.op).attr if item.HasField("default_value")}
    attrs = {}
    for name, value in sorted((defaults | node.attrs).items()):
        attrs[name] = {"type": _type_name(tf.as_dtype(value.type))} if value.HasField("type") else MessageToDict(value)
        if value.HasField("f") and np.isfinite(value.f):
            attrs[name] = {"f": value.f}
    inputs = [named(str(tensor) if tensor.port else tensor.node) for tensor in node.inputs]
    return {"name": named(node.name), "op": node.op, "input": inputs, "attr": attrs}


def _function(name: str, body: Body) -> Json:
    def named(node: str) -> str:
        return f"{name}/{node}"

    def arguments(nodes: list[str]) -> list[Json]:
        return [{"name": named(node), "type": _type_name(body.dtype(Tensor(node)))} for node in nodes]

    return {
        "signature": {"name": name, "inputArg": arguments(body.inputs), "outputArg": arguments(body.outputs)},
        "nodeDef": [_node(node, named) for node in body.in_order() if node.name not in body.inputs],
        "ret": {named(node): named(node) for node in body.outputs},
    }
