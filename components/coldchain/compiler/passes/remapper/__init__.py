"""Fence off each place where TensorFlow would replace some ops by a kernel that computes something else.

When a session starts, Grappler's remapper and oneDNN's layout pass look for patterns of ops. They go by the ops' types,
and check few of their constants, shapes and ports. Each rule here names the tensors to fence for one such pattern. It
leaves alone what they fuse rightly, which is faster. What it cannot prove right it fences, which costs a microsecond.
"""

from coldchain.compiler.graph.fences import add_fences
from coldchain.compiler.graph.model import Graph
from coldchain.compiler.passes.remapper import activations, normalization, products
from coldchain.compiler.passes.remapper.view import View

_RULES = (
    normalization.moments,
    normalization.batch_norm_as_layer_norm,
    activations.leaky_relu,
    activations.near_constants,
    activations.scaled_elu,
    products.attention_scores,
    products.bias_of_higher_rank,
    products.padding,
    products.grouped_convolution,
)


def fence_wrong_fusions(graph: Graph) -> bool:
    changed = False
    for body in graph.bodies():
        view = View(graph, body)
        changed |= add_fences(body, [tensor for node in body for rule in _RULES for tensor in rule(view, node)])
    return changed
