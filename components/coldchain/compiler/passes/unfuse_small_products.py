"""Write the bias after a small matrix product as the subtraction of its negative, which gives the same bits.

TensorFlow on x86 joins a product and an added bias into one oneDNN kernel. Each call of that costs more to set up than
a small product takes, and TensorFlow does not join a subtraction. A large product is left alone, since there the joined
kernel wins. `fold_batch_norm` turns the subtraction back into a bias, so this is not among the optimizations.
"""

import numpy as np

from coldchain.compiler.graph.matching import operands
from coldchain.compiler.graph.model import Graph

MOST_WEIGHTS = 512 * 512


def unfuse_small_products(graph: Graph) -> bool:
    changed = False
    for body in graph.bodies():
        for node in body:
            if node.op != "BiasAdd" or not (factors := operands(body, node.inputs[0], "MatMul")):
                continue
            weights, bias = body.constant(factors[1]), body.nodes[node.inputs[1].node]
            if weights is None or bias.value is None or weights.dtype != np.float32 or weights.size > MOST_WEIGHTS:
                continue
            negative = body.add_constant(f"{bias.name}/negative", -bias.value)
            body.nodes[negative.node].after = list(bias.after)  # it stays in the same TF1 loop or branch
            node.become("Sub", [node.inputs[0], negative], T=node.attr("T"))
            changed = True
    return changed
