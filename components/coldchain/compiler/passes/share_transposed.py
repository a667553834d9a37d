"""Let a matrix product transpose weights that something else reads too, so that tied weights are stored once."""

from coldchain.compiler.graph.model import Graph

TRANSPOSE_FLAGS = {"MatMul": ("transpose_a", "transpose_b")} | dict.fromkeys(
    ("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3"), ("adj_x", "adj_y")
)


def share_transposed(graph: Graph) -> bool:
    changed = False
    for body in graph.bodies():
        consumers = body.consumers()
        for node in body:
            for index, flag in enumerate(TRANSPOSE_FLAGS.get(node.op, ())):
                transpose = body.nodes[node.inputs[index].node]
                if transpose.op != "Transpose" or transpose.after or len(consumers[transpose.inputs[0].node]) < 2:
                    continue
                weights, order = map(body.constant, transpose.inputs)
                if weights is not None and weights.dtype.kind == "f" and order is not None and list(order) == [1, 0]:
                    node.inputs[index] = transpose.inputs[0]
                    node.set(**{flag: not node.attr(flag)})
                    changed = True
    return changed
