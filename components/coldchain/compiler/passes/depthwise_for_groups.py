"""Write a convolution with one group for each channel as a depthwise one, for which runtimes have faster kernels.

It stays if it is dilated, has two different strides or has its channels first: TensorFlow's depthwise kernel for the
CPU takes none of those.
"""

from coldchain.compiler.graph.model import Graph
from coldchain.compiler.graph.shapes import nodes_with_shapes


def depthwise_for_groups(graph: Graph) -> bool:
    changed = False
    for body, node, shapes in nodes_with_shapes(graph):
        kernel = body.constant(node.inputs[1]) if node.op == "Conv2D" else None
        if kernel is None or kernel.shape[2] != 1 or node.attr("data_format") != "NHWC":
            continue
        image, strides = node.inputs[0], node.attr("strides")
        channels = (shapes[image] or (None,))[-1] or 1
        if channels > 1 and strides[1] == strides[2] and max(node.attr("dilations")) == 1:
            by_channel = kernel.reshape(*kernel.shape[:2], channels, -1)
            inputs = [image, body.add_constant(f"{node.name}/weights", by_channel, beside=image)]
            kept = {name: value for name, value in node.attrs.items() if name != "use_cudnn_on_gpu"}
            node.become("DepthwiseConv2dNative", inputs, **kept)
            changed = True
    return changed
