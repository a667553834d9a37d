"""Putting the weights into a LiteRT model that was converted with stand-ins for them, and writing it."""

import struct
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from coldchain.compiler.graph.weights import ALIGNMENT, raw
from coldchain.compiler.targets.litert.flatbuffer import code_index, packed, read_tensors
from coldchain.runtimes.arrays import Array, Arrays
from coldchain_registry.errors import Refused

_KEEPING_DIMENSIONS = 6  # the version of FULLY_CONNECTED that takes any rank, with or without a bias
_DATA_FIELD = 4  # where a Buffer's table says where its data is


def write_model(converted: bytes, weights: Arrays, seeded: dict[int, Array], file: Path, largest_file: int) -> None:
    """`weights` goes by the keys of the signature, and `seeded` by the seeds of random ops."""
    from ai_edge_litert import schema_py_generated as schema

    if not (weights or seeded):
        file.write_bytes(converted)
        return
    model = schema.ModelT.InitFromPackedBuf(converted)
    (signature,), main = model.signatureDefs, model.subgraphs[0]
    values = {
        item.tensorIndex: weights[item.name.decode()] for item in signature.inputs if item.name.decode() in weights
    }
    signature.inputs = [item for item in signature.inputs if item.tensorIndex not in values]
    main.inputs = [index for index in main.inputs if index not in values]
    contents = {}
    for subgraph in model.subgraphs:
        known = values if subgraph is main else {}
        _Folding(schema, model, subgraph, known).run(seeded)
        for index in sorted(known.keys() & read_tensors(subgraph)):
            subgraph.tensors[index].buffer = len(model.buffers)
            contents[len(model.buffers)] = known[index]
            model.buffers.append(schema.BufferT(data=[0]))
    head = bytearray(packed(model))
    if len(head) + sum(value.nbytes + 2 * ALIGNMENT for value in contents.values()) > largest_file:
        raise Refused("its file would be over 2 GiB.")
    _append(head, schema.Model.GetRootAs(head), contents, file)


def _append(head: bytearray, model: Any, contents: dict[int, Array], file: Path) -> None:
    """A flatbuffer's pointers lead forwards, so a buffer can point at a vector that follows all the rest."""
    with file.open("wb") as stream:
        stream.seek(len(head))
        for number, value in contents.items():
            stream.write(bytes(-(stream.tell() + 4) % ALIGNMENT))
            table = model.Buffers(number)._tab
            pointer = table.Pos + table.Offset(_DATA_FIELD)
            struct.pack_into("<I", head, pointer, stream.tell() - pointer)
            stream.write(struct.pack("<I", value.nbytes))
            stream.write(raw(value))
        stream.write(bytes(ALIGNMENT))  # XNNPACK may read a little past the end
        stream.seek(0)
        stream.write(head)


class _Folding:
    """What the converter does with constants: it lays them out, and makes a product with one a layer with a bias."""

    def __init__(self, schema: Any, model: Any, graph: Any, values: dict[int, Array]) -> None:
        self.schema, self.model, self.graph, self.values = schema, model, graph, values
        self.readers, graph.operators = defaultdict(list), graph.operators or []
        for operator in self.graph.operators:
            for index in operator.inputs:
                self.readers[index].append(operator)
        self.transposed: dict[int, int] = {}

    def run(self, seeded: dict[int, Array]) -> None:
        ops, gone = self.schema.BuiltinOperator, set()
        for operator in self.graph.operators:
            kind, result = self._kind(operator), operator.outputs[0] if len(operator.outputs) else -1
            if kind == ops.RANDOM_UNIFORM and operator.builtinOptions and operator.builtinOptions.seed2 in seeded:
                self.values[result] = seeded[operator.builtinOptions.seed2]
                gone.add(id(operator))
            elif kind in (ops.TRANSPOSE, ops.RESHAPE) and operator.inputs[0] in self.values:
                value, order = self.values[operator.inputs[0]], self._constant(operator.inputs[-1])
                if order is not None and result not in self.graph.outputs:
                    self.values[result] = (
                        value.transpose(np.frombuffer(order, f"<i{len(order) // value.ndim}"))
                        if kind == ops.TRANSPOSE
                        else value.reshape(self.graph.tensors[result].shape)
                    )
                    gone.add(id(operator))
            elif kind == ops.BATCH_MATMUL and self._is_dense(operator):
                self._become_layer(operator)
                gone.add(id(self._take_bias(operator)))
        self.graph.operators = [operator for operator in self.graph.operators if id(operator) not in gone]

    def _kind(self, operator: Any) -> int:
        code = self.model.operatorCodes[operator.opcodeIndex]
        return int(max(code.builtinCode, code.deprecatedBuiltinCode))

    def _constant(self, index: int) -> Any:
        return self.model.buffers[self.graph.tensors[index].buffer].data

    def _is_dense(self, product: Any) -> bool:
        value = self.values.get(product.inputs[1])
        return (
            value is not None and (value.ndim, value.dtype.name) == (2, "float32") and not product.builtinOptions.adjX
        )

    def _become_layer(self, product: Any) -> None:
        schema, (data, weights) = self.schema, product.inputs
        if not product.builtinOptions.adjY:  # a layer has a row for each output
            if weights not in self.transposed:
                value, like = self.values[weights].T, self.graph.tensors[weights]
                self.transposed[weights] = len(self.graph.tensors)
                self.values[len(self.graph.tensors)] = value
                self.graph.tensors.append(schema.TensorT(list(value.shape), like.type, name=like.name + b"/rows"))
            weights = self.transposed[weights]
        product.opcodeIndex = code_index(self.model, schema.BuiltinOperator.FULLY_CONNECTED, _KEEPING_DIMENSIONS)
        product.inputs = [data, weights, -1]
        product.builtinOptionsType = schema.BuiltinOptions.FullyConnectedOptions
        product.builtinOptions = schema.FullyConnectedOptionsT(keepNumDims=True)

    def _take_bias(self, layer: Any) -> Any:
        """If all that reads a layer adds a bias, the layer does that. Returns the op that it replaces."""
        result, readers = layer.outputs[0], self.readers[layer.outputs[0]]
        if result in self.graph.outputs or [*map(self._kind, readers)] != [self.schema.BuiltinOperator.ADD]:
            return None
        (added,) = readers
        (bias,) = set(added.inputs) - {result}
        is_constant = bias in self.values or self._constant(bias) is not None
        if not is_constant or list(self.graph.tensors[bias].shape) != [len(self.values[layer.inputs[1]])]:
            return None
        layer.inputs[2], layer.outputs = bias, added.outputs
        layer.builtinOptions.fusedActivationFunction = added.builtinOptions.fusedActivationFunction
        return added
