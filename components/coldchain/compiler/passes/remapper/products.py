"""What TensorFlow joins to a matrix product or a convolution."""

from collections.abc import Iterator

from coldchain.compiler.graph.node import Node, Tensor
from coldchain.compiler.passes.remapper.view import SCALINGS, SUMS, View

_BATCHED = ("BatchMatMulV2",)
_CONVOLUTIONS = ("Conv2D", "Conv3D")


def attention_scores(view: View, node: Node) -> Iterator[Tensor]:
    """A scaled batched product plus a mask. The kernel mistakes ports, and does not let the mask widen the result."""
    if node.op not in SUMS:
        return
    chains = [(item, scale) for item in view.makers(node, _BATCHED) for scale in view.makers(item, SCALINGS)]
    chains += [(item, scale) for scale in view.makers(node, SCALINGS) for item in view.makers(scale, _BATCHED)]
    for product, scale in chains:
        yield from filter(view.may_be_mistaken, [*view.inputs(node), *view.inputs(scale)])
        sizes = zip(view.shapes[product.output] or (), view.shapes[node.output] or (), strict=False)
        if any(own == 1 and total != 1 for own, total in sizes):
            yield product.output


def bias_of_higher_rank(view: View, node: Node) -> Iterator[Tensor]:
    """A row that is added to a product is taken for a bias, and any axes that it would add are lost."""
    for product in view.makers(node, ("MatMul",)) if node.op in SUMS else ():
        if len(view.shapes[node.output] or ()) > 2:
            yield product.output


def padding(view: View, node: Node) -> Iterator[Tensor]:
    """Padding is taken to be a convolution's only padding, of its input, and of neither batch nor channels."""
    for convolution in view.readers(node, _CONVOLUTIONS) if node.op == "Pad" else ():
        amounts = view.constant(node.inputs[1])
        channels = 1 if convolution.attr("data_format").startswith("NC") else -1
        pads_too = convolution.op == "Conv3D" and convolution.attr("padding") != "VALID"
        if amounts is None or amounts[[0, channels]].any() or pads_too or view.inputs(convolution)[1] == node.output:
            yield node.output


def grouped_convolution(view: View, node: Node) -> Iterator[Tensor]:
    """Without oneDNN, the kernel that a convolution and its bias are joined into raises an error if it has groups."""
    if node.op == "Conv2D":
        data, weights = (view.shapes[tensor] for tensor in node.inputs)
        channels = data[1 if node.attr("data_format") == "NCHW" else -1] if data else None
        if channels and weights and weights[2] not in (None, channels):
            yield node.output
