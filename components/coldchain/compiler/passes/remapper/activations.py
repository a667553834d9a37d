"""What TensorFlow takes for an activation that it has a kernel for."""

import math
from collections.abc import Iterator

from coldchain.compiler.graph.node import Node, Tensor
from coldchain.compiler.passes.remapper.view import ARITHMETIC, SCALINGS, SUMS, View

# The constants of GELU and hard swish, by the op at their heart.
_EXPECTED = {
    "Erf": (math.sqrt(0.5), 0.5, 1),
    "Erfc": (math.sqrt(0.5), 0.5),
    "Tanh": (math.sqrt(2 / math.pi), 0.044715, 0.5, 1),
    "Relu6": (1 / 6, 3),
}
_TAKEN_AS_EQUAL = 0.011


def leaky_relu(view: View, node: Node) -> Iterator[Tensor]:
    """`maximum(x, alpha * x)` is a leaky ReLU only for one and the same x, and a scalar alpha of at most 1."""
    for scaled in view.makers(node, SCALINGS) if node.op == "Maximum" else ():
        for x in set(view.inputs(node)) - {scaled.output}:
            chain = [scaled, *view.before(scaled, SCALINGS, 3)]
            if all(tensor.node != x.node for item in chain for tensor in view.inputs(item)):
                continue
            factors = [view.constant(tensor) for tensor in view.inputs(scaled) if tensor != x]
            alpha = factors[0] if len(factors) == 1 and scaled.op == "Mul" else None
            if alpha is None or alpha.ndim or not 0 < alpha <= 1 or view.may_be_mistaken(x):
                yield scaled.output


def near_constants(view: View, node: Node) -> Iterator[Tensor]:
    """Any constant within 0.01 of one of GELU's or hard swish's is replaced by it."""
    if node.op not in _EXPECTED or not (earlier := view.before(node, ARITHMETIC, 4)):
        return
    later = view.after(node, ARITHMETIC, 3)
    for item in [*earlier, *later, *(beside for step in later for beside in view.makers(step, SCALINGS))]:
        for value in map(view.constant, item.inputs):
            if value is not None and value.size == 1 and (size := abs(float(value.item()))):
                size = 1 / size if item.op in ("RealDiv", "Div") else size
                if any(1e-5 * expected < abs(size - expected) < _TAKEN_AS_EQUAL for expected in _EXPECTED[node.op]):
                    yield node.output


def scaled_elu(view: View, node: Node) -> Iterator[Tensor]:
    """A scale and a shift between a product and ELU are folded into the weights, along whichever axis they run."""
    for shift in view.makers(node, (*SUMS, "Sub")) if node.op == "Elu" else ():
        for scale in view.makers(shift, SCALINGS):
            if any(item.op == "MatMul" for item in view.before(scale, ("BiasAdd", "MatMul", *SUMS), 2)):
                yield shift.output
