"""A variant's domain: the inputs for which its runtime gives TensorFlow's answer.

Most differences between a runtime and TensorFlow are mended by lowering. For those that cannot be, or not cheaply,
this finds the tensors that could bring them about and sets a condition on each. A condition that can be traced back
to an input is recorded in the manifest, and any other is tested by nodes that are added to the graph.
"""

from coldchain.compiler.graph.model import Graph
from coldchain.compiler.targets.domain.conditions import Conditions, Quirks
from coldchain.compiler.targets.domain.duplicate_boxes import limit_duplicate_boxes
from coldchain.compiler.targets.domain.empty_tensors import limit_empty_tensors
from coldchain.compiler.targets.domain.large_numbers import limit_float64, limit_ids, limit_integers
from coldchain.compiler.targets.domain.special_values import limit_special_values
from coldchain_registry.bundle import Domain

__all__ = ["Quirks", "restrict"]


def restrict(graph: Graph, quirks: Quirks) -> Domain:
    """Add to a prepared graph the tests of its domain, and the output that reports on them if there are any."""
    conditions = Conditions(graph, quirks)
    for limit in (
        limit_ids,
        limit_integers,
        limit_float64,
        limit_empty_tensors,
        limit_duplicate_boxes,
        limit_special_values,
    ):
        limit(conditions)
    return conditions.finish()
