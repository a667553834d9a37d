"""Ops that some target lacks or gets wrong, each written in terms of commoner ones.

A target names those that it gets wrong. For those that it lacks, it is enough that its converter says so.
"""

from collections.abc import Callable

from coldchain.graph.model import Graph
from coldchain.passes.lowering.formulas import arithmetic, images, indexing, layers, rearranging, windows
from coldchain.passes.lowering.rules import apply_rules

FORMULAS = arithmetic.RULES | images.RULES | indexing.RULES | layers.RULES | rearranging.RULES | windows.RULES


def formulas_for(*ops: str) -> Callable[[Graph], bool]:
    """The pass that rewrites `ops`."""
    rules = {op: FORMULAS[op] for op in ops}

    def formulas(graph: Graph) -> bool:
        return apply_rules(graph, rules)

    return formulas
