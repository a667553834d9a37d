"""Fold per-channel scales and shifts into the convolution or matrix product before them.

That covers inference batch norm, fused or spelled out as arithmetic, and biases. A chain ends at the first tensor that
something else also reads, at a constant that varies along another axis than the channels, and at batch norm that uses
the batch's own statistics. Half-precision weights are left alone, since scaling them would round them again. So
are large weights that are tied, since the scaled ones would be a second copy.
"""

from dataclasses import dataclass

import numpy as np

from coldchain.compiler.graph.matching import producer
from coldchain.compiler.graph.model import Body, Graph
from coldchain.compiler.graph.node import Node, Tensor
from coldchain.compiler.graph.shapes import Shapes
from coldchain.compiler.passes.fold_constants import MAX_GROWTH_BYTES
from coldchain.runtimes.arrays import Array

# For each linear op: the axes of its weights that run over the output's channels, and the output's rank if fixed.
_LINEAR: dict[str, tuple[tuple[int, ...], int | None]] = {
    "Conv2D": ((3,), 4),
    "Conv3D": ((4,), 5),
    "DepthwiseConv2dNative": ((2, 3), 4),
    "Conv2DBackpropInput": ((2,), 4),
    "Conv3DBackpropInputV2": ((3,), 5),
    "MatMul": ((1,), 2),
    "BatchMatMulV2": ((1,), None),
}
_FUSED = frozenset({"FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"})
_ARITHMETIC = frozenset({"Add", "AddV2", "Sub", "Mul", "RealDiv"})


@dataclass
class _Chain:
    """What follows a linear op: `scale * x + shift` for each channel, among ops that only move positions about."""

    scale: Array
    shift: Array
    rank: int | None
    channels_first: bool
    end: Node
    steps: list[tuple[Node, Tensor]]
    """The scaling and shifting nodes, each with the tensor that it works on."""


def fold_batch_norm(graph: Graph) -> bool:
    changed = False
    for body in graph.bodies():
        consumers, shapes = body.consumers(), Shapes(graph, body)
        for node in body:
            weights = body.constant(node.inputs[1]) if node.op in _LINEAR else None
            if weights is None or weights.dtype not in (np.float32, np.float64):
                continue
            axes, rank = _LINEAR[node.op]
            if "MatMul" in node.op and weights.ndim != 2:
                continue
            if node.attr("transpose_b") or node.attr("adj_y"):
                axes = (0,)
            layout = [size if axis in axes else 1 for axis, size in enumerate(weights.shape)]
            first = (node.attr("data_format") or "").startswith("NC")
            chain = _Chain(np.ones(np.prod(layout)), np.zeros(np.prod(layout)), rank, first, node, [])
            while len(consumers[chain.end.name]) == 1 and _extend(chain, consumers, body, shapes):
                pass
            if [step.op for step, _ in chain.steps] in ([], ["BiasAdd"]):
                continue
            if (chain.scale != 1).any():
                if weights.nbytes > MAX_GROWTH_BYTES and len(consumers[producer(body, node.inputs[1]).node]) > 1:
                    continue
                weights = weights * chain.scale.reshape(layout).astype(weights.dtype)
            changed |= _rewrite(body, node, weights, chain)
    return changed


def _extend(chain: _Chain, consumers: dict[str, list[Node]], body: Body, shapes: Shapes) -> bool:
    """Take the only reader of the chain's end into the chain, if it can be."""
    tensor, node = chain.end.output, consumers[chain.end.name][0]
    if node.name in body.boundary or node.after or tensor not in node.inputs:
        return False
    if node.op in ("Identity", "Squeeze", "Reshape", "BatchToSpaceND"):
        if node.op != "Identity":
            shape = None if chain.channels_first else shapes[node.output]
            moves_channels = node.op == "BatchToSpaceND" and shape and shapes[node.inputs[1]] != (len(shape) - 2,)
            if not shape or shape[-1] != chain.scale.size or moves_channels:
                return False
            chain.rank = len(shape)
        chain.end = node
        return True
    if chain.rank is None:
        shape = shapes[tensor]
        chain.rank = 2 if shape is None else len(shape)  # a batched product has at least two axes
    affine = _affine(chain, node, tensor, body, consumers[node.name])
    if affine is None:
        return False
    chain.scale, chain.shift = chain.scale * affine[0], chain.shift * affine[0] + affine[1]
    chain.steps.append((node, tensor))
    chain.end = node
    return True


def _affine(
    chain: _Chain, node: Node, tensor: Tensor, body: Body, readers: list[Node]
) -> tuple[Array | float, Array | float] | None:
    """The scale and shift that `node` applies to each channel of `tensor`, if that is all that it does."""
    others = [body.constant(other) for other in node.inputs if other != tensor]
    values = [value.astype(np.float64) for value in others if value is not None and value.size <= chain.scale.size]
    if not values or len(values) != len(node.inputs) - 1:
        return None
    first = node.inputs[0] == tensor
    if node.op == "BiasAdd" or node.op in _FUSED:
        if not first or node.attr("data_format").startswith("NC") != chain.channels_first:
            return None
        if node.op == "BiasAdd":
            return 1.0, values[0]
        if node.attr("is_training") or any(t.node == node.name and t.port for item in readers for t in item.inputs):
            return None
        gamma, beta, mean, variance = values
        scale = gamma / np.sqrt(variance + node.attr("epsilon"))
        return scale, beta - mean * scale
    if node.op not in _ARITHMETIC or chain.rank is None or values[0].ndim > chain.rank:
        return None
    shape = (1,) * (chain.rank - values[0].ndim) + values[0].shape
    if shape[1 if chain.channels_first else -1] != values[0].size:
        return None
    value = values[0].ravel()
    match node.op:
        case "Mul":
            return value, 0.0
        case "RealDiv":
            return (1 / value, 0.0) if first and value.all() else None
        case "Sub":
            return (1.0, -value) if first else (-1.0, value)
    return 1.0, value


def _rewrite(body: Body, linear: Node, weights: Array, chain: _Chain) -> bool:
    shift = chain.shift.astype(weights.dtype)
    # Scaling by infinity or zero would turn other values into NaN than the source does.
    if not (np.isfinite(chain.scale).all() and np.isfinite(shift).all() and np.isfinite(weights).all()):
        return False
    last, last_input = chain.steps[-1]
    if chain.rank is not None and chain.rank < 2 and shift.any():  # BiasAdd takes no vector
        return False
    dtype, data = linear.attr("T"), linear.inputs[2 if "Backprop" in linear.op else 0]
    if (chain.scale != 1).any():
        linear.inputs[1] = body.add_constant(f"{linear.name}/weights", weights, beside=data)
    for step, tensor in chain.steps:
        step.become("Identity", [tensor], T=dtype)
    if shift.any():
        bias = body.add_constant(f"{last.name}/bias", shift, beside=data)
        last.become("BiasAdd", [last_input, bias], T=dtype, data_format="NCHW" if chain.channels_first else "NHWC")
    return True
