"""Probes at the edges that a graph's own ops have: thresholds, ties, NaN, large integers and awkward sizes.

Runtimes differ there, and random inputs never land there. Each is a variation of a synthetic probe.
"""

from collections.abc import Iterator, Mapping

import numpy as np

from coldchain.compiler.checks.probes.edges.non_finite import non_finite_feeds
from coldchain.compiler.checks.probes.edges.sizes import resized, sized_feeds
from coldchain.compiler.checks.probes.edges.values import EdgeCases, edge_cases_of, spread, unrounded_readers
from coldchain.compiler.checks.probes.synthetic.hints import Hints, draws_random_numbers
from coldchain.compiler.graph.model import Graph
from coldchain.runtimes.arrays import Array, Arrays
from coldchain_registry.bundle import TensorSpec

_MOST_ROWS = 128
_MOST_VALUES = 1 << 16
_MOST_CALLS = 8  # for the thresholds of inputs too small to hold them all at once
_LARGE_BITS = (15, 25, 31, 53)
_STRUCTURE = ("/indices", "/dense_shape", "/row_splits")


class Edges:
    def __init__(self, graph: Graph, inputs: Mapping[str, TensorSpec]) -> None:
        self._graph, self._hints = graph, Hints(graph)
        # A sparse or ragged input is several that must agree, so none of them can be resized.
        self._composite = any(part in name for name in inputs for part in _STRUCTURE)
        self._inputs = {name: spec for name, spec in inputs.items() if not any(part in name for part in _STRUCTURE)}
        self._cases: dict[str, EdgeCases] = {
            name: edge_cases_of(self._hints, spec) for name, spec in self._inputs.items()
        }
        self.values: Array = np.concatenate([np.zeros(0), *(cases.values for cases in self._cases.values())])
        """The values that probes hold on purpose, to the last bit."""
        self.unrounded = unrounded_readers(graph)

    def feeds(self, base: Arrays) -> Iterator[Arrays]:
        """Variations of `base` at each edge. Empty inputs come last, since a runtime may be unusable after one."""
        if draws_random_numbers(self._graph):
            return
        tall = self._tall(base)
        yield from self._at_thresholds(tall)
        yield from self._tied(tall)
        yield from self._large(tall)
        yield from non_finite_feeds(self._graph, self._hints, self._inputs, tall)
        if not self._composite:
            yield from sized_feeds(self._graph, self._inputs, base)

    def _tall(self, base: Arrays) -> Arrays:
        """`base` with enough rows for each column to hold each threshold, as far as that is cheap."""
        if self._composite:
            return base
        row = sum(value.size for value in resized(base, self._inputs, {0: 1}).values())
        wanted = 2 * max([8, *(len(cases.values) for cases in self._cases.values())])
        return resized(base, self._inputs, {0: max(1, min(wanted, _MOST_ROWS, _MOST_VALUES // max(row, 1)))})

    def _at_thresholds(self, base: Arrays) -> Iterator[Arrays]:
        values = {name: cases.values for name, cases in self._cases.items() if len(cases.values) and base[name].size}
        calls = max((-(-len(own) // max(base[name].size // 2, 1)) for name, own in values.items()), default=0)
        for call in range(min(calls, _MOST_CALLS)):
            yield base | {name: spread(base[name], own, call) for name, own in values.items()}

    def _tied(self, base: Arrays) -> Iterator[Arrays]:
        """Feeds with repeated zeros, which no rounding moves: the largest value in one, the smallest in another."""
        random = np.random.default_rng(0)
        tied = [name for name, cases in self._cases.items() if cases.ties]
        for sign in (-1, 1) if tied else ():
            signs = {name: np.where(random.random(base[name].shape) < 0.5, 0, sign) for name in tied}
            yield base | {name: np.asarray(np.abs(base[name]) * signs[name]).astype(base[name].dtype) for name in tied}
        if boxes := [name for name, cases in self._cases.items() if cases.boxes]:  # overlaps of just a half, or a third
            yield base | {name: random.integers(0, 4, base[name].shape).astype(base[name].dtype) for name in boxes}

    def _large(self, base: Arrays) -> Iterator[Arrays]:
        """Feeds with integers on either side of what float32 and int32 hold exactly."""
        random = np.random.default_rng(0)
        limits = {name: np.iinfo(base[name].dtype).max for name, cases in self._cases.items() if cases.large}
        for bits in _LARGE_BITS:
            if large := [name for name, limit in limits.items() if limit >= 2**bits - 1]:
                yield base | {
                    name: random.integers(2 ** (bits - 1), 2**bits, base[name].shape).astype(base[name].dtype)
                    for name in large
                }
