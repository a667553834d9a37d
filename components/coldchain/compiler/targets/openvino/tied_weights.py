"""Keep OpenVINO from giving a layer the weights of its transposed twin, as in an autoencoder with tied weights.

It packs a layer's weights once, and finds them again by their address and by their shape as the layer reads them. With
as many outputs as inputs, that shape is the same for a layer and for its transpose.
"""

import zlib
from collections import defaultdict

from coldchain.compiler.graph.model import Body, Graph
from coldchain.compiler.graph.node import Node
from coldchain.compiler.graph.weights import raw
from coldchain.compiler.passes.share_transposed import TRANSPOSE_FLAGS
from coldchain.runtimes.arrays import Array

_TRANSPOSED_CONVOLUTIONS = ("Conv2DBackpropInput", "Conv3DBackpropInputV2")
_LAYERS = {*TRANSPOSE_FLAGS, "Conv2D", "Conv3D", *_TRANSPOSED_CONVOLUTIONS}


def separate_tied_weights(graph: Graph) -> None:
    """Negate the weights and the input of each such twin. A plain copy would not do: equal bytes are stored once."""
    plain: dict[tuple[int, ...], list[Array]] = defaultdict(list)
    transposed: list[tuple[Body, Node, Array]] = []
    for body in graph.bodies():
        for node in (node for node in body if node.op in _LAYERS and body.dtype(node.output).is_floating):
            if (weights := body.constant(node.inputs[1])) is None:
                continue
            if node.op in _TRANSPOSED_CONVOLUTIONS or node.attr("transpose_b") or node.attr("adj_y"):
                transposed.append((body, node, weights))
            else:
                plain[weights.shape[-2:]].append(weights)
    shapes = plain.keys() & {weights.shape[:-3:-1] for _, _, weights in transposed}
    taken = {(shape, zlib.crc32(raw(weights))) for shape in shapes for weights in plain[shape]}
    for body, node, weights in transposed:
        if (shape := weights.shape[:-3:-1]) in shapes and (shape, zlib.crc32(raw(weights))) in taken:
            data = 2 if node.op in _TRANSPOSED_CONVOLUTIONS else 0
            node.inputs[data] = body.add(
                "Neg", f"{node.name}/input", [node.inputs[data]], T=body.dtype(node.output)
            ).output
            node.inputs[1] = body.add_constant(f"{node.name}/weights", -weights)
    graph.prune()
