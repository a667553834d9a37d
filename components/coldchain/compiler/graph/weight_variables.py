"""Weights as variables, which TensorFlow holds once where it would hold constants a dozen times."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Any

import tensorflow as tf

from coldchain.compiler.graph.calls import CASE_OPS, IF_OPS, WHILE_OPS
from coldchain.compiler.graph.flow import RELAY_OPS, Flow, Place
from coldchain.compiler.graph.graphdef import from_skeleton, marked_value
from coldchain.compiler.graph.matching import producer
from coldchain.compiler.graph.model import Body, Graph, reachable
from coldchain.compiler.graph.node import Node, op_set
from coldchain.compiler.graph.skeleton import Skeleton
from coldchain.compiler.graph.weights import heaviest, raw
from coldchain.runtimes.arrays import Array, Arrays

_CONTROL_FLOW = WHILE_OPS | IF_OPS | CASE_OPS
_CONVOLUTIONS = op_set("Conv2D Conv3D DepthwiseConv2dNative Conv2DBackpropInput Conv3DBackpropInputV2")
_LAYERS = _CONVOLUTIONS | op_set("MatMul BatchMatMul BatchMatMulV2 BatchMatMulV3 Einsum Gather GatherV2 GatherNd")
_REARRANGING = op_set("Cast ExpandDims Reshape Slice Snapshot Squeeze StridedSlice Transpose")

Where = tuple[str, str]
"""The name of a function, or none for the main graph, and that of a node in it."""


def make_variables(skeleton: Skeleton, staying: Collection[Where] = ()) -> Arrays:
    """Make a GraphDef whole: its heaviest weights become variables, and the rest get their bytes back.

    Returns the value for each variable, by its shared name.
    """
    graph_def, variables = skeleton.message, Arrays()
    constants = {where: (nodes, node, value) for where, nodes, node, value in _marked(skeleton)}
    chosen = set(heaviest({where: value for where, (*_, value) in constants.items() if where not in staying}))
    for where, (nodes, node, value) in constants.items():
        if where in chosen:
            variables[name := f"coldchain/weight_{len(variables)}"] = value
            _read_from_variable(nodes, node, name, in_function=bool(where[0]))
        else:
            node.attr["value"].tensor.tensor_content = bytes(raw(value))
    if any(function for function, _ in chosen):  # a function that reads a variable is no longer stateless
        for function in graph_def.library.function:
            function.signature.is_stateful = True
        for _, nodes in _bodies(graph_def):
            for node in (node for node in nodes if node.op in _CONTROL_FLOW):
                node.op = node.op.removeprefix("Stateless")
    return variables


def assign(name: str, like: Array, value: Any) -> Any:
    """In the default graph, the op that gives a variable of `make_variables` the tensor `value`, without a copy."""
    handle = tf.raw_ops.VarHandleOp(dtype=tf.as_dtype(like.dtype), shape=like.shape, shared_name=name)
    return tf.raw_ops.AssignVariableOp(resource=handle, value=value)


def rewritten_as_constants(skeleton: Skeleton) -> set[Where]:
    """The weights around which TensorFlow's optimizer may rewrite the graph, but only if they are constants.

    It treats a product, a convolution or a lookup alike whether its weights are a constant or a variable, except that
    it moves a constant factor into the constant weights of a convolution. Of any other reader nothing is assumed.
    """
    marked = [where for where, *_ in _marked(skeleton)]
    if not marked:
        return set()
    flow = Flow(from_skeleton(skeleton))
    readers = _readers(flow.graph)

    def onward(place: Place) -> list[Place]:
        moved = [Place(place.scope, node.output) for node in readers[place] if node.op in _REARRANGING]
        return [*flow.onward[place], *moved]

    scaled = {(scope, name) for scope, body in flow.bodies.items() for name in _scaled_convolutions(body)}

    def is_layer(scope: str, node: Node) -> bool:
        return node.op in _LAYERS and (scope, node.name) not in scaled

    passing = RELAY_OPS | _CONTROL_FLOW | _REARRANGING | {"Shape"}
    return {
        (scope, name)
        for scope, name in marked
        for place in reachable([Place(scope, flow.bodies[scope].nodes[name].output)], onward)
        if not all(node.op in passing or is_layer(place.scope, node) for node in readers[place])
    }


def _scaled_convolutions(body: Body) -> set[str]:
    """Those whose input or result is multiplied by something that is computed from constants alone."""
    varying = body.descendants(node.name for node in body if not node.inputs and node.value is None)
    scalings = {
        node.name: node
        for node in body
        if node.op in ("Mul", "RealDiv") and not varying.issuperset(tensor.node for tensor in node.inputs)
    }
    before = {producer(body, tensor).node for node in scalings.values() for tensor in node.inputs}
    return {
        node.name
        for node in body
        if node.op in _CONVOLUTIONS
        and (node.name in before or producer(body, node.inputs[0], ("Identity", *_REARRANGING)).node in scalings)
    }


def _readers(graph: Graph) -> defaultdict[Place, list[Node]]:
    readers = defaultdict(list)
    for scope, body in {"": graph.main, **graph.functions}.items():
        for node in body:
            for tensor in node.inputs:
                readers[Place(scope, tensor)].append(node)
    return readers


def _bodies(graph_def: Any) -> list[tuple[str, Any]]:
    return [("", graph_def.node), *((item.signature.name, item.node_def) for item in graph_def.library.function)]


def _marked(skeleton: Skeleton) -> Iterator[tuple[Where, Any, Any, Array]]:
    for function, nodes in _bodies(skeleton.message) if skeleton.contents else ():
        for node in (node for node in nodes if node.op == "Const"):
            if (value := marked_value(node.attr["value"].tensor, skeleton)) is not None:
                yield (function, node.name), nodes, node, value


def _read_from_variable(nodes: Any, constant: Any, name: str, *, in_function: bool) -> None:
    tensor = constant.attr["value"].tensor
    handle = nodes.add(name=f"{constant.name}/{name}", op="VarHandleOp", input=constant.input)
    handle.attr["shared_name"].s = name.encode()
    handle.attr["shape"].shape.CopyFrom(tensor.tensor_shape)
    read = nodes.add(name=f"{handle.name}/read", op="ReadVariableOp", input=[handle.name + ":resource:0" * in_function])
    handle.attr["dtype"].type = read.attr["dtype"].type = dtype = tensor.dtype
    constant.op, constant.input[:] = "Identity", [read.name + ":value:0" * in_function]
    constant.ClearField("attr")
    constant.attr["T"].type = dtype
