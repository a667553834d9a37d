"""Reading and writing TensorFlow's GraphDef."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import tensorflow as tf

from coldchain.compiler.graph.model import Body, Graph
from coldchain.compiler.graph.node import Node, Tensor, decode_shape, function_attr, op_def
from coldchain.compiler.graph.skeleton import Skeleton
from coldchain.compiler.graph.weights import is_weight
from coldchain.runtimes.arrays import Array
from coldchain_registry.bundle import Contract
from coldchain_registry.errors import Refused

MODEL_FILE = "graphdef/model.pb"
LARGEST_FILE_BYTES = 2**31 - 1
"""The limit of a protobuf, and of a flatbuffer."""

_WriteConstant = Callable[[Any, Node], None]


class TooLarge(Refused):
    """A model does not fit in the one file that a format has."""


def from_graph_def(graph_def: Any, contract: Contract | None = None) -> Graph:
    """Read a GraphDef, dropping device pins and private attributes. `contract` is that of a frozen graph."""
    return from_skeleton(Skeleton(graph_def), contract)


def from_skeleton(skeleton: Skeleton, contract: Contract | None = None) -> Graph:
    graph_def = skeleton.message
    library = {function.signature.name: function for function in graph_def.library.function}
    main = Body({proto.name: _read_node(proto, library, skeleton) for proto in graph_def.node})
    for proto in graph_def.node:
        _read_edges(main.nodes[proto.name], proto, Tensor.parse)
    functions = {name: _read_function(library[name], library, skeleton) for name in sorted(library)}
    graph = Graph(main, functions, producer=graph_def.versions.producer)
    if contract:
        graph.contract = contract
        main.inputs = [Tensor.parse(spec.tensor).node for spec in contract.inputs.values()]
        main.outputs = [Tensor.parse(spec.tensor).node for spec in contract.outputs.values()]
    return graph


def to_graph_def(graph: Graph, *, largest_constant: int | None = None) -> Any:
    """Write a GraphDef. Constants of more than `largest_constant` elements become placeholders, for analysis."""
    return _write_graph(graph, partial(_write_constant, largest=largest_constant))


def to_skeleton(graph: Graph) -> Skeleton:
    """A GraphDef whose weights stay where they are."""
    skeleton = Skeleton(None)
    skeleton.message = _write_graph(graph, partial(_write_constant, skeleton=skeleton))
    return skeleton


def marked_value(tensor: Any, skeleton: Skeleton) -> Array | None:
    """The value of a TensorProto, if the skeleton holds that apart."""
    content = skeleton.contents.get(tensor.tensor_content) if skeleton.contents else None
    if content is None or content.ndim != 1:
        return content
    dtype, shape = tf.as_dtype(tensor.dtype).as_numpy_dtype, [dim.size for dim in tensor.tensor_shape.dim]
    return np.asarray(content.view(dtype).reshape(shape))


def fits_one_file(size_bytes: int) -> bool:
    return size_bytes <= LARGEST_FILE_BYTES


def require_within_limit(size_bytes: int, holder: str = "one GraphDef") -> None:
    if not fits_one_file(size_bytes):
        raise TooLarge(f"its weights take {size_bytes / 2**30:.1f} GiB, and {holder} holds at most 2 GiB.")


def is_stateful(node: Node, graph: Graph) -> bool:
    """Whether a node does more than compute its outputs from its inputs."""
    if called := node.functions():
        return any(is_stateful(inner, graph) for name in called for inner in graph.functions[name])
    return op_def(node.op) is None or bool(op_def(node.op).is_stateful)


def _read_node(proto: Any, library: dict[str, Any], skeleton: Skeleton) -> Node:
    node = Node(proto.name, proto.op)
    if proto.op in ("Const", "HostConst"):
        return node.become_constant(_read_tensor(proto.attr["value"].tensor, skeleton))
    if proto.op in library:  # an old-style call, whose op is the function's name
        signature = library[proto.op].signature
        takes, gives = ([tf.as_dtype(arg.type) for arg in args] for args in (signature.input_arg, signature.output_arg))
        return node.become("StatefulPartitionedCall", [], Tin=takes, Tout=gives, f=function_attr(proto.op))
    for name in sorted(proto.attr):
        if not name.startswith("_"):  # copied, since a reference would keep the whole GraphDef in memory
            node.attrs[name] = tf.compat.v1.AttrValue.FromString(proto.attr[name].SerializeToString())
    return node


def _read_tensor(proto: Any, skeleton: Skeleton) -> Array:
    dtype, shape = tf.as_dtype(proto.dtype), [dim.size for dim in proto.tensor_shape.dim]
    if dtype in (tf.variant, tf.resource):
        raise Refused(f"it holds a constant of type {dtype.name}, which has no portable form.")
    if (value := marked_value(proto, skeleton)) is not None:
        return value
    if content := proto.tensor_content:
        return np.frombuffer(content, dtype.as_numpy_dtype).reshape(shape)
    return np.asarray(tf.make_ndarray(proto))


def _read_edges(node: Node, proto: Any, parse: Callable[[str], Tensor]) -> None:
    node.inputs = [parse(text) for text in proto.input if not text.startswith("^")]
    node.after = sorted({text[1:] for text in proto.input if text.startswith("^")})


def _read_function(function: Any, library: dict[str, Any], skeleton: Skeleton) -> Body:
    signature = function.signature
    body = Body({proto.name: _read_node(proto, library, skeleton) for proto in function.node_def})
    shapes = function.attr["_input_shapes"].list.shape if "_input_shapes" in function.attr else []
    arguments = {}
    for index, argument in enumerate(signature.input_arg):
        shape = decode_shape(shapes[index]) if len(shapes) == len(signature.input_arg) else None
        node = body.add("Placeholder", argument.name, dtype=tf.as_dtype(argument.type), shape=tf.TensorShape(shape))
        arguments[argument.name] = node.output
        body.inputs.append(node.name)
    original_ops = {proto.name: proto.op for proto in function.node_def}

    @cache  # a node may have thousands of outputs, and as many readers
    def first_port(name: str, output: str) -> int:
        if original_ops[name] in library:
            return [argument.name for argument in library[original_ops[name]].signature.output_arg].index(output)
        return [item for item, _ in body.nodes[name].outputs()].index(output) if op_def(body.nodes[name].op) else 0

    def parse(text: str) -> Tensor:
        name, *rest = text.split(":")
        return arguments[name] if len(rest) < 2 else Tensor(name, first_port(name, rest[0]) + int(rest[1]))

    for proto in function.node_def:
        _read_edges(body.nodes[proto.name], proto, parse)
    consumers = body.consumers()
    for argument in signature.output_arg:
        result = parse(function.ret[argument.name])
        node = body.nodes[result.node]
        if node.op != "Identity" or consumers[node.name] or node.name in body.outputs:
            node = body.add("Identity", f"{argument.name}_result", [result], T=tf.as_dtype(argument.type))
        body.outputs.append(node.name)
    # Functions from before `control_ret` run every op that exists only for its effect.
    sinks = [node.name for node in body if op_def(node.op) and op_def(node.op).is_stateful and not node.outputs()]
    body.effects = sorted(function.control_ret.values() or sinks)
    return body


def _write_graph(graph: Graph, write_constant: _WriteConstant) -> Any:
    graph_def = tf.compat.v1.GraphDef()
    graph_def.versions.producer = graph.producer
    for node in graph.main.in_order():
        _write_node(graph_def.node.add(), node, lambda t: str(t) if t.port else t.node, write_constant)
    for name, body in graph.functions.items():
        _write_function(graph_def.library.function.add(), name, body, graph, write_constant)
    return graph_def


def _write_node(proto: Any, node: Node, name_of: Callable[[Tensor], str], write_constant: _WriteConstant) -> None:
    proto.name, proto.op = node.name, node.op
    proto.input.extend([*map(name_of, node.inputs), *(f"^{name}" for name in node.after)])
    for name, value in node.attrs.items():
        proto.attr[name].CopyFrom(value)
    if node.value is not None:
        write_constant(proto, node)


def _write_constant(proto: Any, node: Node, largest: int | None = None, skeleton: Skeleton | None = None) -> None:
    value = node.value
    assert value is not None
    if largest is not None and value.size > largest:
        proto.op = "Placeholder"
        proto.attr["shape"].shape.CopyFrom(tf.TensorShape(value.shape).as_proto())
        return
    tensor, holder = proto.attr["value"].tensor, skeleton if is_weight(value) else None
    if holder or (value.size > 1 and value.dtype.kind in "fiu"):  # in place: a TensorProto is one more copy
        tensor.dtype = tf.as_dtype(value.dtype).as_datatype_enum
        tensor.tensor_shape.CopyFrom(tf.TensorShape(value.shape).as_proto())
        tensor.tensor_content = holder.mark(value) if holder else value.tobytes()
    else:
        tensor.CopyFrom(tf.make_tensor_proto(value, dtype=node.attr("dtype")))


def _write_function(function: Any, name: str, body: Body, graph: Graph, write_constant: _WriteConstant) -> None:
    signature = function.signature
    signature.name = name
    signature.is_stateful = any(is_stateful(node, graph) for node in body)
    arguments = {node: f"arg{index}" for index, node in enumerate(body.inputs)}
    while any(argument in body.nodes and argument not in arguments for argument in arguments.values()):
        arguments = {node: f"{argument}x" for node, argument in arguments.items()}
    for node_name, argument in arguments.items():
        placeholder = body.nodes[node_name]
        signature.input_arg.add(name=argument, type=placeholder.attr("dtype").as_datatype_enum)
        function.attr["_input_shapes"].list.shape.append(tf.TensorShape(placeholder.attr("shape")).as_proto())

    @cache
    def output_names(node: str) -> list[str]:
        return [output for output, _ in body.nodes[node].outputs()]

    def name_of(tensor: Tensor) -> str:
        if tensor.node in arguments:
            return arguments[tensor.node]
        names = output_names(tensor.node)
        return f"{tensor.node}:{names[tensor.port]}:{tensor.port - names.index(names[tensor.port])}"

    for node in body.in_order():
        if node.name not in arguments:
            written = node.copy()
            written.after = [earlier for earlier in node.after if earlier not in arguments]
            _write_node(function.node_def.add(), written, name_of, write_constant)
    for index, output in enumerate(body.outputs):
        signature.output_arg.add(name=f"result{index}", type=body.dtype(Tensor(output)).as_datatype_enum)
        function.ret[f"result{index}"] = name_of(Tensor(output))
    for index, effect in enumerate(body.effects):
        signature.control_output.append(f"effect{index}")
        function.control_ret[f"effect{index}"] = effect
