"""Replace each variable that nothing writes by a constant, wherever its handle is passed."""

from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from coldchain.compiler.freezing.resources import READ_OPS, Resources, Use
from coldchain.compiler.graph.flow import Place
from coldchain.compiler.graph.model import Body
from coldchain.runtimes.arrays import Array


def freeze_variables(resources: Resources) -> bool:
    readable = READ_OPS | {"IsVariableInitialized"}
    roots = {
        root
        for root in resources.roots
        if not resources.is_table(root) and all(use.node.op in readable for use in resources.uses[root])
    }
    for together in resources.held.values():  # a branch may choose between variables: all of them freeze, or none
        if not together <= roots:
            roots -= together
    if not roots:
        return False
    values = dict(zip(sorted(roots), read_variables(resources, sorted(roots)), strict=True))
    dtypes = {root: tf.as_dtype(value.dtype) for root, value in values.items()}
    for root, value in values.items():
        for use in resources.uses[root]:
            read_from_value(resources.flow.bodies[use.scope], use, dtypes[root])
        resources.graph.main.nodes[root].become_constant(value)
    resources.retype(dtypes)
    _keep_shapes(resources, values)
    return True


def read_variables(resources: Resources, roots: list[str]) -> list[Array]:
    def read(root: str, handle: Any) -> Any:
        if resources.is_reference(root):
            return tf.identity(handle)
        if (dtype := resources.dtype(root)) is not None:
            return tf.raw_ops.ReadVariableOp(resource=handle, dtype=dtype)
        # Nothing reads its elements, so only the shape matters, if even that.
        return tf.zeros(tf.raw_ops.VariableShape(input=handle) if resources.uses[root] else (), tf.int32)

    return resources.source.on_handles([(root, partial(read, root)) for root in roots])


def read_from_value(body: Body, use: Use, dtype: Any) -> None:
    """Turn an op that reads through a handle into the one that reads the same from a value."""
    node = use.node
    match node.op:
        case "ReadVariableOp":
            node.become("Identity", node.inputs, T=dtype)
        case "ResourceGather":
            batch_dims = node.attr("batch_dims")
            axis = body.add_constant(f"{node.name}/axis", np.int32(batch_dims), beside=node.inputs[1])
            types = {"Tparams": dtype, "Tindices": node.attr("Tindices"), "Taxis": tf.int32}
            node.become("GatherV2", [*node.inputs, axis], batch_dims=batch_dims, **types)
        case "ResourceGatherNd":
            node.become("GatherNd", node.inputs, Tparams=dtype, Tindices=node.attr("Tindices"))
        case "VariableShape":
            node.become("Shape", node.inputs, T=dtype, out_type=node.attr("out_type"))
        case "VarIsInitializedOp" | "IsVariableInitialized":
            node.after.append(body.anchor(node.inputs[0]))
            node.become_constant(np.array(True))
        case "DisableCopyOnRead":
            node.after.append(body.anchor(node.inputs[0]))
            node.become("NoOp", [])


def _keep_shapes(resources: Resources, values: dict[str, Array]) -> None:
    """A handle's own shape is that of a scalar. Record the value's shape where loops and branches declare one."""
    for place, roots in resources.held.items():
        shapes = {values[root].shape for root in roots if root in values}
        if len(shapes) == 1 and resources.flow.origins(place) <= {
            Place("", resources.graph.main.nodes[r].output) for r in roots
        }:
            node, shape = resources.flow.node(place), shapes.pop()
            if node.op == "Placeholder":
                node.set(shape=tf.TensorShape(shape))
            elif declared := node.attr("output_shapes") if node.functions() else None:
                declared[place.tensor.port] = shape
                node.set(output_shapes=[tf.TensorShape(item) for item in declared])
