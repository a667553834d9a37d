"""ONNX ops that TensorFlow has no word for. In a lowered graph a marker stands for each, until tf2onnx meets it."""

import json
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from coldchain.compiler.graph.node import Node
from coldchain.compiler.targets.onnx.converter import ML_DOMAIN
from coldchain.compiler.targets.onnx.handlers import MARKER_OP
from coldchain.runtimes.arrays import Array

_CORNERS = {"align_corners": "align_corners", "half_pixel_centers": "half_pixel"}


def onnx_op(op: str, inputs: Sequence[Any], results: Sequence[Any], domain: str = "", **attributes: Any) -> list[Any]:
    """In a rule: the outputs of an ONNX op, which `results` describes as TensorSpecs. None is an absent input."""
    absent = [index for index, tensor in enumerate(inputs) if tensor is None]
    token = json.dumps({"op": op, "domain": domain, "absent": absent, "attributes": attributes})
    given = [tensor for tensor in inputs if tensor is not None]
    outputs = getattr(tf.raw_ops, MARKER_OP)(input=given, token=token, Tout=[spec.dtype for spec in results])
    return [tf.ensure_shape(output, spec.shape) for output, spec in zip(outputs, results, strict=True)]


def encode_labels(keys: Array, queries: Any) -> Any:
    """A `Search` by hash map. ONNX's strings are UTF-8, so a key that is not can never be asked for."""
    places = {key.decode(errors="replace"): place for place, key in enumerate(keys, 1) if _is_text(key)}
    table = {"keys_strings": list(places), "values_int64s": list(places.values()), "default_int64": 0}
    (found,) = onnx_op("LabelEncoder", [queries], [tf.TensorSpec(queries.shape, tf.int64)], ML_DOMAIN, **table)
    return tf.reshape(tf.cast(found, tf.int32), [-1])


def _is_text(key: bytes) -> bool:
    return key.decode(errors="replace").encode() == key


def layer_norm(gamma: Array, beta: Array, epsilon: float, x: Any) -> Any:
    inputs = [x, tf.constant(gamma), tf.constant(beta)]
    return onnx_op("LayerNormalization", inputs, [tf.TensorSpec(x.shape)], epsilon=epsilon)[0]


def fmod(x: Any, y: Any) -> Any:
    return onnx_op("Mod", [x, y], [tf.TensorSpec((x + y).shape, x.dtype)], fmod=1)[0]


def integer_top_k(node: Node, x: Any, count: Any) -> Any:
    """tf2onnx ranks integers as floats, to which large neighbours are equal."""
    if x.dtype not in (tf.int32, tf.int64):
        return None
    shape = tf.math.top_k(x, count).values.shape
    results = [tf.TensorSpec(shape, x.dtype), tf.TensorSpec(shape, tf.int64)]
    values, places = onnx_op("TopK", [x, tf.reshape(tf.cast(count, tf.int64), [1])], results)
    return values, tf.cast(places, node.outputs()[1][1])


def wide_range(node: Node, *bounds: Any) -> Any:
    """ONNX Runtime, given the input shapes, takes a size for an int64 even after a cast, and then rejects a range."""
    if node.attr("Tidx") != tf.int32:
        return None
    return tf.cast(tf.range(*(tf.cast(bound, tf.int64) for bound in bounds)), tf.int32)


def grey_resize(node: Node, x: Any, size: Any) -> Any:
    """Around a resize of one fixed channel, tf2onnx turns the transpositions into reshapes of the wrong size."""
    if not x.shape.is_fully_defined() or x.shape[3] != 1 or x.dtype != tf.float32 or tf.get_static_value(size) is None:
        return None
    shape = [x.shape[0], 1, *map(int, tf.get_static_value(size))]
    modes = [mode for name, mode in _CORNERS.items() if node.attr(name)]
    inputs = [tf.reshape(x, [x.shape[0], 1, *x.shape[1:3]]), None, None, tf.constant(shape, tf.int64)]
    settings = {"mode": "linear", "coordinate_transformation_mode": [*modes, "asymmetric"][0]}
    (resized,) = onnx_op("Resize", inputs, [tf.TensorSpec(shape)], "", **settings)
    return tf.reshape(resized, [shape[0], *shape[2:], 1])
