"""Ops that some target lacks or gets wrong, each written in terms of commoner ones.

A target names those that it gets wrong. For those that it lacks, it is enough that its converter says so.
"""

from collections.abc import Callable
from functools import partial

from coldchain.compiler.graph.model import Graph
from coldchain.compiler.passes.lowering.decompositions import (
    accurate,
    arithmetic,
    audio,
    bitwise,
    images,
    indexing,
    layers,
    ragged,
    rearranging,
    repairs,
    sampling,
    windows,
)
from coldchain.compiler.passes.lowering.rules import apply_rules

_MODULES = (accurate, arithmetic, audio, bitwise, images, indexing, layers, ragged, rearranging, sampling, windows)
DECOMPOSITIONS = {op: rule for module in _MODULES for op, rule in module.RULES.items()}


def decompositions_for(*ops: str) -> Callable[[Graph], bool]:
    """The pass that rewrites `ops`."""
    return partial(apply_rules, rules={op: DECOMPOSITIONS[op] for op in ops})


def repairs_for(*ops: str) -> Callable[[Graph], bool]:
    """The pass, for `lower_once`, that keeps `ops` and corrects their results."""
    return partial(apply_rules, rules={op: repairs.RULES[op] for op in ops})
