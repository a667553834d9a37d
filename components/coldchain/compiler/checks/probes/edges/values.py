"""The values at which an input decides something.

Only an op that gets the input unrounded counts. After any arithmetic, two correct runtimes may fall on either side.
"""

from dataclasses import dataclass, field

import numpy as np

from coldchain.compiler.checks.probes.synthetic.hints import MOVING, SIZE_ARGUMENTS, Hints
from coldchain.compiler.graph.calls import WHILE_OPS
from coldchain.compiler.graph.flow import Place
from coldchain.compiler.graph.model import Graph
from coldchain.compiler.graph.node import Node, Tensor
from coldchain.runtimes.arrays import Array
from coldchain_registry.bundle import TensorSpec

COMPARISONS = frozenset({"Greater", "GreaterEqual", "Less", "LessEqual", "Equal", "NotEqual"})
LOOPS = frozenset({*WHILE_OPS, "Enter"})
_EXACT = frozenset({"Abs", "Neg", "Relu", "Maximum", "Minimum", "Max", "Min", "ClipByValue"})
_ROUNDING = frozenset({"Round", "Rint", "Floor", "Ceil", "Sign"})
_DIVISIONS = frozenset({"FloorDiv", "FloorMod", "Mod", "Div", "TruncateDiv", "TruncateMod"})
_RANKING = ("ArgMax", "ArgMin", "TopK")
_HALVES = np.array([0, 0.5, 1, 1.5, 2.5])
_MOST_THRESHOLDS = 21
_BESIDE_ZERO = 1e-6  # the very next number is subnormal, and many processors are set to take those for zero
_LARGEST = 1e9  # beyond this a threshold stands for infinity


@dataclass(frozen=True)
class EdgeCases:
    values: Array = field(default_factory=lambda: np.zeros(0))
    """Each threshold, and the nearest number on either side."""
    ties: bool = False
    """It is ranked, or compared with something that varies."""
    large: bool = False
    """It goes into integer multiplication or division."""
    boxes: bool = False
    """It holds the boxes of a suppression."""


def edge_cases_of(hints: Hints, spec: TensorSpec) -> EdgeCases:
    """The edge cases of one input. Float64 and float16 have none: most targets compute them as float32."""
    start, whole, hint = Place("", Tensor.parse(spec.tensor)), "int" in spec.dtype, hints.of_input(spec.tensor)
    if not (whole or spec.dtype == "float32") or hint.sets_size or hint.attended is not None:
        return EdgeCases()

    def unrounded(place: Place, node: Node, index: int) -> list[int]:
        if node.op == "Cast":
            return [0] * _is_exact_cast(node)
        return [0] if node.op in _EXACT else hints.moved_to(place, node, index)

    reads = list(hints.reads(start, unrounded))
    ops = {node.op for _, node, _ in reads}
    found = np.concatenate([np.zeros(0), *(_thresholds(hints, *read).ravel() for read in reads)])
    found = np.concatenate([found, -found]) if ops & {"Abs", "Neg"} else found
    ties = any(
        (node.op.startswith(_RANKING) and not index)
        or (node.op in COMPARISONS and hints.constant(scope, node.inputs[1 - index]) is None)
        for scope, node, index in reads
    )
    if not whole:
        boxes = any("Suppression" in node.op and not index for _, node, index in reads)
        return EdgeCases(_with_neighbours(found, np.dtype(spec.dtype)), ties, boxes=boxes)
    onward = [node for _, node, _ in hints.reads(start, _integer_results)]
    if any(node.op in LOOPS or node.op in SIZE_ARGUMENTS or node.op.startswith("Resize") for node in onward):
        return EdgeCases(ties=ties)  # a large value might take all the time or memory
    large = any(node.op in (*_DIVISIONS, "Mul") for node in onward) and not hint.rows
    return EdgeCases(_with_neighbours(found, np.dtype(spec.dtype)), ties, large)


def unrounded_readers(graph: Graph) -> set[str]:
    """The nodes whose floats are all inputs and constants in float32, at most moved about or chosen among."""
    body, exact, readers = graph.main, set[str](), set[str]()
    for node in body.in_order():
        floats = [tensor for tensor in node.inputs if body.dtype(tensor).is_floating]
        decisive = floats[:1] if "Suppression" in node.op else floats
        if all(tensor.node in exact and body.dtype(tensor).name == "float32" for tensor in decisive):
            readers.add(node.name)
            if node.op in {*MOVING, *_EXACT, "Identity", "Const", "Placeholder", "Cast"}:
                exact.add(node.name)
    return readers


def spread(base: Array, values: Array, call: int) -> Array:
    """`values` in every other place of `base`, shifted from row to row so that each column meets each of them."""
    table = base.reshape(len(np.atleast_1d(base)), -1)
    rows, columns = np.indices(table.shape)
    if table.size == 1:
        return np.full_like(base, values[call % len(values)])
    # With too few rows for that, at least the whole meets each.
    places = rows + columns if len(table) >= 2 * len(values) else rows * table.shape[1] + columns
    chosen = values[(places // 2 + call * (table.size // 2)) % len(values)]
    return np.where(places % 2, table, chosen).astype(base.dtype).reshape(base.shape)


def _is_exact_cast(node: Node) -> bool:
    source, result = node.attr("SrcT"), node.attr("DstT")
    return result.name in ("float32", "float64") or bool(source.is_integer and result.is_integer)


def _integer_results(place: Place, node: Node, index: int) -> list[int]:
    outputs = [] if node.op in ("Shape", "Size") or node.functions() else node.outputs()
    return [port for port, (_, dtype) in enumerate(outputs) if dtype.is_integer]


def _thresholds(hints: Hints, scope: str, node: Node, index: int) -> Array:
    if node.op == "Bucketize":
        return np.array(node.attr("boundaries"), float)
    if node.op in _ROUNDING:
        return np.concatenate([_HALVES, -_HALVES])
    if node.op == "Cast" and node.attr("SrcT").is_floating and not node.attr("DstT").is_floating:
        return np.array([1.0, 2, 0.5] if node.attr("DstT").is_integer else [0.0])
    is_read = node.op in COMPARISONS or (node.op in _DIVISIONS and not index) or node.op in ("LowerBound", "UpperBound")
    other = hints.constant(scope, node.inputs[1 - index]) if is_read else None
    if other is None or other.dtype.kind not in "fiu":
        return np.zeros(0)
    # A person writes 0.5, and not five times what float32 makes of 0.1.
    return np.outer(other.astype(str).astype(float), [1, 2, 3, 5, 10, -1]) if node.op in _DIVISIONS else other


def _with_neighbours(thresholds: Array, dtype: np.dtype[np.generic]) -> Array:
    found = np.unique(thresholds[np.abs(thresholds) <= _LARGEST])
    found = found[np.linspace(0, len(found) - 1, min(len(found), _MOST_THRESHOLDS)).round().astype(int)]
    if dtype.kind in "iu":
        near, limits = np.floor(found)[:, None] + [0, -1, 1], np.iinfo(dtype.name)
        return np.asarray(near[(near >= limits.min) & (near <= limits.max)])
    exact = found.astype(np.float32)
    sides = [np.where(exact, np.nextafter(exact, np.float32(way * np.inf)), way * _BESIDE_ZERO) for way in (-1, 1)]
    return np.concatenate([exact, *sides]).astype(np.float32)
