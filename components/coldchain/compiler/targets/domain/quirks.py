"""What a target says of its runtime. The conformance tests show whether it says enough."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Quirks:
    loses_nan: frozenset[str] = frozenset()
    """Elementwise ops that give a number for NaN."""
    needs_finite: frozenset[str] = frozenset()
    """Elementwise ops that go wrong for very large values."""
    largest_float: float = 1e18
    """What counts as finite in an input. By default it can be squared without overflowing."""
    has_float64: bool = False
    has_int64: bool = True
    exact_integer_bits: Mapping[str, int] = field(default_factory=dict)
    """For each op that does integer arithmetic in floats, the bits that it is exact for."""
    fails_on_empty: frozenset[str] = frozenset()
    """Ops that crash or give a wrong result for an empty tensor. Those that raise an error need no entry."""
    drops_duplicate_boxes: bool = False
