"""Matrix products that keep the ReLU after them.

The converter joins a ReLU to a product of two matrices. If the second is no constant and has to be transposed, it then
swaps the result for a batched product, and the ReLU is lost. A stand-in for weights is no constant to it.
"""

from typing import Any

import tensorflow as tf

from coldchain.compiler.graph.matching import producer
from coldchain.compiler.graph.model import Body, Graph
from coldchain.compiler.graph.node import Node, Tensor
from coldchain.compiler.graph.shapes import nodes_with_shapes
from coldchain.compiler.graph.weights import is_weight
from coldchain.compiler.passes.lowering.rules import apply_rules
from coldchain.compiler.passes.share_transposed import TRANSPOSE_FLAGS


def batch_computed_products(graph: Graph) -> bool:
    """Make a product of two computed matrices a batch of one, to which nothing is joined."""

    def batched(node: Node, x: Any, y: Any) -> Any:
        if node.op != "MatMul" and (x.shape.rank, y.shape.rank) != (2, 2):
            return None
        adj_x, adj_y = map(node.attr, TRANSPOSE_FLAGS[node.op])
        return tf.squeeze(
            tf.raw_ops.BatchMatMulV2(x=tf.expand_dims(x, 0), y=tf.expand_dims(y, 0), adj_x=adj_x, adj_y=adj_y), 0
        )

    def is_computed(body: Body, node: Node) -> bool:
        return body.constant(node.inputs[1]) is None and body.dtype(node.inputs[1]).is_floating

    return apply_rules(graph, dict.fromkeys(TRANSPOSE_FLAGS, batched), is_computed)


def transpose_weights(graph: Graph) -> None:
    """Give the product of a matrix and weights those weights as LiteRT wants them: with a row for each output."""
    rows: dict[tuple[int, Tensor], Tensor] = {}
    for body, node, shapes in nodes_with_shapes(graph):
        if node.op not in TRANSPOSE_FLAGS or node.attr(flag := TRANSPOSE_FLAGS[node.op][1]):
            continue
        value, key = body.constant(node.inputs[1]), (id(body), producer(body, node.inputs[1]))
        if is_weight(value) and value.ndim == 2 and (node.op == "MatMul" or len(shapes[node.inputs[0]] or ()) <= 2):
            if key not in rows:
                rows[key] = body.add_constant(f"{key[1].node}/rows", value.T)
            node.inputs[1] = rows[key]
            node.set(**{flag: True})
    graph.prune()
