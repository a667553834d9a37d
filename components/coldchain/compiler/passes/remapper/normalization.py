"""What TensorFlow takes for layer or instance normalization."""

from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from coldchain.compiler.graph.node import Node, Tensor
from coldchain.compiler.passes.remapper.view import ARITHMETIC, SCALINGS, SUMS, View

_ASSUMED_EPSILON = np.float32(1e-3)
_ROOTS = ("Rsqrt", "Sqrt")


def moments(view: View, node: Node) -> Iterator[Tensor]:
    """A variance that something is normalized by.

    The layer norm kernel always gets an epsilon of 0.001. Both kernels take the variance along the axes of the mean,
    and gamma and beta for one value to a channel.
    """
    if node.op != "Mean":
        return
    squares = view.makers(node, ("Square", "Pow"))
    differences = [item for square in squares for item in view.makers(square, ("Sub",))]
    for difference in differences or view.makers(node, ("SquaredDifference",)):
        for mean in view.makers(difference, ("Mean",)):
            roots = [root for total in view.readers(node, SUMS) for root in view.readers(total, (*_ROOTS, "Pow"))]
            if not all(_is_fused_rightly(view, mean, node, root) for root in roots):
                yield node.output


def _is_fused_rightly(view: View, mean: Node, variance: Node, root: Node) -> bool:
    x, (axes, others) = view.inputs(mean)[0], (view.constant(item.inputs[1]) for item in (mean, variance))
    shape = view.shapes[x]
    if axes is None or others is None or not shape or view.may_be_mistaken(x) or mean.attr("T") == tf.float64:
        return False
    if not (np.array_equal(axes, others) and mean.attr("keep_dims") and variance.attr("keep_dims")):
        return False
    if axes.size == 1:
        added = [view.constant(tensor) for tensor in view.inputs(view.makers(root, SUMS)[0])]
        if not any(value is not None and value.size == 1 and value == _ASSUMED_EPSILON for value in added):
            return False
    channels_first = axes.size > 1 and axes.min() == 2
    wanted = (shape[1], *[1] * axes.size) if channels_first else (shape[-1],)
    # From the root to the sum that ends the pattern, all that is not made of x and its mean is gamma or beta.
    steps = view.after(root, (*SCALINGS, "Sub"), 3)
    steps += [total for step in steps for total in view.after(step, SUMS, 2 if step.op == "Mul" else 1)[:1]]
    own = {x, *(item.output for item in (mean, root, *steps, *view.after(mean, ARITHMETIC, 1)))}
    for tensor in {tensor for step in steps for tensor in view.inputs(step)} - own:
        value = view.constant(tensor)
        if value is None or value.shape != (1,) * (value.ndim - len(wanted)) * (axes.size > 1) + wanted:
            return False
    return True


def batch_norm_as_layer_norm(view: View, node: Node) -> Iterator[Tensor]:
    """Keras 2 normalizes a layer by a batch norm between two reshapes. Any such is taken to be along the last axis."""
    if node.op != "FusedBatchNormV3" or not node.attr("is_training") or not view.readers(node, ("Reshape",)):
        return
    x, *parameters = view.inputs(node)
    if view.maker(x).op != "Reshape" or any(view.maker(tensor).op != "Fill" for tensor in parameters[:2]):
        return
    width = (view.shapes[view.maker(x).inputs[0]] or (None,))[-1]
    rows = view.shapes[x] or ()
    fills = [view.constant(view.maker(tensor).inputs[1]) for tensor in parameters[:2]]
    scalings = [item for back in view.readers(node, ("Reshape",)) for item in view.readers(back, ("Mul",))]
    steps = scalings + [total for item in scalings for total in view.readers(item, SUMS)]
    vectors = [view.constant(tensor) for step in steps for tensor in view.inputs(step)]
    if not (
        width
        and node.attr("data_format") == "NCHW"
        and (rows[:1], rows[2:]) == ((1,), (width, 1))
        and fills == [1, 0]
        and sum(value is not None and value.shape == (width,) for value in vectors) == len(steps)
    ):
        yield node.output
