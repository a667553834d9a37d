"""Average before a pointwise convolution and not after it, as between the blocks of a DenseNet.

Both are linear, so their order does not matter, and the convolution then has fewer pixels to work on. It stays if
anything else reads its result, or if the pooling leaves as many pixels.
"""

import math

from coldchain.compiler.graph.model import Body, Graph
from coldchain.compiler.graph.node import Node


def pool_early(graph: Graph) -> bool:
    changed = False
    for body in graph.bodies():
        for pool in (node for node in body if node.op == "AvgPool" and math.prod(node.attr("strides")) > 1):
            if not (layers := _pointwise_before(body, pool)):
                continue
            tensor = body.add_copy(pool, f"{pool.name}/early", layers[0].inputs[:1]).output
            for node in layers:
                tensor = body.add_copy(node, f"{node.name}/pooled", [tensor, node.inputs[1]]).output
            pool.become("Identity", [tensor], T=pool.attr("T"))
            changed = True
    return changed


def _pointwise_before(body: Body, pool: Node) -> list[Node]:
    """The 1x1 convolution and any bias that `pool` alone reads."""
    layers = [body.nodes[pool.inputs[0].node]]
    if layers[0].op == "BiasAdd":
        layers.insert(0, body.nodes[layers[0].inputs[0].node])
    convolution = layers[0]
    kernel = body.constant(convolution.inputs[1]) if convolution.op == "Conv2D" else None
    if kernel is None or kernel.shape[:2] != (1, 1) or convolution.attr("padding") == "EXPLICIT":
        return []
    if set(convolution.attr("strides")) != {1} or any(node.attr("data_format") != "NHWC" for node in (*layers, pool)):
        return []
    readers = body.consumers()
    return layers if all(len(readers[node.name]) == 1 and not node.after for node in layers) else []
