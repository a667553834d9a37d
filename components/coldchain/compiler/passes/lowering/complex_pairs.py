"""Hold each complex tensor as its real and imaginary parts, and write Fourier transforms as matrix products.

A body is left alone unless all its complex tensors can go: none may be an input or an output, and each transform
needs a fixed length.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from coldchain.compiler.graph.model import Body, Graph
from coldchain.compiler.graph.node import Node, Tensor
from coldchain.compiler.graph.shapes import Shapes
from coldchain.compiler.passes.lowering.rules import Rule, build, same_op
from coldchain.runtimes.arrays import Array

MAX_LENGTH = 4096
"""A transform's matrices grow with the square of its length, and take 64 MiB at this one."""

_LINEAR = (
    "Add", "AddV2", "ConcatV2", "ExpandDims", "GatherV2", "Identity", "Mean", "Neg", "Pack", "Pad", "Reshape",
    "ReverseV2", "Slice", "Squeeze", "StridedSlice", "Sub", "Sum", "Tile", "Transpose",
)  # fmt: skip


class _Pair(NamedTuple):
    real: Any
    imag: Any


def complex_pairs(graph: Graph) -> bool:
    return any([_rewrite(graph, body) for body in graph.bodies()])  # noqa: C419 - every body must be visited


def complex_pairs_unless_a_spectrum(graph: Graph) -> bool:
    """`complex_pairs`, unless all that is complex is a real FFT of a power of two, which the runtime does faster."""
    nodes = [(body, node) for body in graph.bodies() for node in _complex_nodes(body)]
    lengths = [body.constant(node.inputs[1]) for body, node in nodes if node.op == "RFFT"]
    is_spectrum = all(node.op in ("RFFT", "Real", "Imag", "ComplexAbs") for _, node in nodes)
    return not (is_spectrum and all(n is None or n.item().bit_count() == 1 for n in lengths)) and complex_pairs(graph)


def _complex_nodes(body: Body) -> list[Node]:
    makers = {node.name for node in body if any(dtype.is_complex for _, dtype in node.outputs())}
    return [node for node in body.in_order() if node.name in makers or any(x.node in makers for x in node.inputs)]


def _rewrite(graph: Graph, body: Body) -> bool:
    nodes, shapes = _complex_nodes(body), Shapes(graph, body)
    pairs: dict[Tensor, list[Tensor]] = {}
    moved: dict[Tensor, Tensor] = {}
    for node in nodes:
        if node.name in body.boundary or node.op not in (*_RULES, "Const") or body.dtype(node.output) == tf.complex128:
            return False
        if node.value is not None:
            results = [body.add_constant(node.name, part.copy()) for part in (node.value.real, node.value.imag)]
        else:
            parts = [(part, tensor) for tensor in node.inputs for part in pairs.get(tensor, [tensor])]
            specs = {i: tf.TensorSpec(shapes[whole]) for i, (part, whole) in enumerate(parts) if part != whole}
            code = partial(_applied, node, [tensor in pairs for tensor in node.inputs])
            if not (results := build(graph, body, node.name, code, [part for part, _ in parts], shapes, specs)):
                return False
        if len(results) == 2:
            pairs[node.output] = results
        else:
            moved[node.output] = results[0]
    body.redirect(moved)
    return bool(moved)


def _applied(node: Node, paired: list[bool], *parts: Any) -> Any:
    rest = iter(parts)
    return _RULES[node.op](node, *(_Pair(next(rest), next(rest)) if is_pair else next(rest) for is_pair in paired))


def _linear(node: Node, *inputs: Any) -> Any:
    return [same_op(node, *(x[part] if isinstance(x, _Pair) else x for x in inputs), T=tf.float32) for part in (0, 1)]


def _product(x: _Pair, y: _Pair, times: Callable[[Any, Any], Any] = tf.multiply) -> _Pair:
    return _Pair(times(x.real, y.real) - times(x.imag, y.imag), times(x.real, y.imag) + times(x.imag, y.real))


def _quotient(node: Node, x: _Pair, y: _Pair) -> Any:
    return [part / (tf.square(y.real) + tf.square(y.imag)) for part in _product(x, _Pair(y.real, -y.imag))]


def _cast(node: Node, x: Any) -> Any:
    if isinstance(x, _Pair):
        return tf.cast(x.real, node.attr("DstT")) if node.attr("DstT").is_floating else None
    return tf.cast(x, tf.float32), tf.zeros_like(x, tf.float32)


def _by_matrix(x: Any, matrix: Array) -> Any:
    weights = tf.constant(matrix, tf.float32)
    return tf.matmul(x[None], weights)[0] if x.shape.rank == 1 else tf.raw_ops.BatchMatMulV2(x=x, y=weights)


def _real_transform(node: Node, x: Any, length: Any) -> Any:
    """The transform as a product with its matrix, which is what it makes of the identity."""
    shape, known = (x.real if node.op == "IRFFT" else x).shape, tf.get_static_value(length)
    if known is None or (n := known.item()) > MAX_LENGTH or shape.rank is None:
        return None
    used = n // 2 + 1 if node.op == "IRFFT" else n

    def times(part: Any, matrix: Array) -> Any:
        return _by_matrix(part if shape[-1] == used else part[..., :used], matrix)

    if node.op == "IRFFT":
        return times(x.real, np.fft.irfft(np.eye(used), n)) + times(x.imag, np.fft.irfft(1j * np.eye(used), n))
    waves = np.fft.rfft(np.eye(n))
    return times(x, waves.real), times(x, waves.imag)


def _transform(node: Node, x: _Pair) -> Any:
    planar = node.op.endswith("2D")
    sizes = [None] if x.real.shape.rank is None else x.real.shape[-1 - planar :]
    if any(size is None or size > MAX_LENGTH for size in sizes):
        return None
    for size in reversed(sizes):
        waves = (np.fft.ifft if node.op.startswith("I") else np.fft.fft)(np.eye(size))
        x = _product(x, _Pair(waves.real, waves.imag), _by_matrix)
        x = _Pair(*map(tf.linalg.matrix_transpose, x)) if planar else x
    return x


_RULES: dict[str, Rule] = {
    **dict.fromkeys(_LINEAR, _linear),
    **dict.fromkeys(("FFT", "IFFT", "FFT2D", "IFFT2D"), _transform),
    "Angle": lambda node, x: tf.atan2(x.imag, x.real),
    "Cast": _cast,
    "Complex": lambda node, real, imag: (real * tf.ones_like(imag), imag * tf.ones_like(real)),
    "ComplexAbs": lambda node, x: tf.sqrt(tf.square(x.real) + tf.square(x.imag)),
    "Conj": lambda node, x: (x.real, -x.imag),
    "Exp": lambda node, x: (tf.exp(x.real) * tf.cos(x.imag), tf.exp(x.real) * tf.sin(x.imag)),
    "IRFFT": _real_transform,
    "Imag": lambda node, x: x.imag,
    "Mul": lambda node, x, y: _product(x, y),
    "RFFT": _real_transform,
    "Real": lambda node, x: x.real,
    "RealDiv": _quotient,
    "Shape": lambda node, x: same_op(node, x.real, T=tf.float32),
}
