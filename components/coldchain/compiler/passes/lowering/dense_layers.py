"""Run a dense layer on a sequence as it is, without flattening it first and restoring its shape afterwards.

Keras 2 and `tf.tensordot` write those reshapes, with sizes that are computed on each call. They keep a runtime from
joining the bias and the activation to the product. They stay unless the second provably undoes the first.
"""

from coldchain.compiler.graph.model import Body, Graph
from coldchain.compiler.graph.node import Node
from coldchain.compiler.graph.rows import layouts, row_inputs
from coldchain.compiler.graph.shapes import Shapes


def unflatten_dense_layers(graph: Graph) -> bool:
    changed = False
    for body in graph.bodies():
        shapes, readers = Shapes(graph, body), body.consumers()
        found = []
        for node in body:
            layer = _layer_ending_in(body, node)
            if layer and all(len(readers[item.name]) == 1 for item in layer[1:-1]):
                sizes = layouts(body, shapes, x := layer[0].inputs[0], layer)
                found += [layer] if sizes and sizes[node.output][:-1] == sizes[x][:-1] else []
        for flattening, product, *biases, restoring in found:
            inputs, flipped = [flattening.inputs[0], product.inputs[1]], product.attr("transpose_b")
            tensor = body.add(
                "BatchMatMulV2", f"{product.name}/rows", inputs, T=product.attr("T"), adj_y=flipped
            ).output
            for bias in biases:
                tensor = body.add("AddV2", f"{bias.name}/rows", [tensor, bias.inputs[1]], T=bias.attr("T")).output
            restoring.become("Identity", [tensor], T=restoring.attr("T"))
        changed |= bool(found)
    return changed


def _layer_ending_in(body: Body, last: Node) -> list[Node]:
    """A reshape, a product with float weights, any bias, and the reshape `last`."""
    layer = [last]
    while last.op == "Reshape" and len(layer) < 4 and row_inputs(body, layer[0]) == layer[0].inputs[:1] != []:
        layer.insert(0, body.nodes[layer[0].inputs[0].node])
        match [node.op for node in layer]:
            case ["Reshape", "MatMul", "Reshape"] | ["Reshape", "MatMul", "BiasAdd" | "AddV2" | "Add", "Reshape"]:
                return layer if row_inputs(body, layer[0]) and last.attr("T").is_floating else []
    return []
