"""Seeded inputs that are valid for a model, and that search it: several sizes, ranges, ids, words and flags."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from coldchain.compiler.checks.probes.synthetic.hints import Hints
from coldchain.compiler.checks.probes.synthetic.shapes import Layout, Shape, is_image, layouts, row_size
from coldchain.compiler.checks.probes.synthetic.values import Draw, Variety
from coldchain.compiler.graph.model import Graph
from coldchain.runtimes.arrays import Arrays
from coldchain_registry.bundle import TensorSpec

# The batch size of each probe, by how many values one example has at most.
_BATCHES = {4096: (1, 2, 3, 8, 5, 16, 32, 1), 65536: (1, 2, 3, 2, 1, 2, 4, 1), math.inf: (1, 2, 1, 3, 1, 1)}
_MOST_VALUES = 1 << 23
_MOST_STRINGS = 512
_MOST_LAYOUTS = 40


class InputGenerator:
    """Offers each probe in several forms, of which the caller takes the first that the source accepts."""

    def __init__(self, graph: Graph, inputs: Mapping[str, TensorSpec]) -> None:
        hints = Hints(graph)
        self._inputs = inputs
        self._hints = {name: hints.of_input(spec.tensor) for name, spec in inputs.items()}
        self._layouts = list(layouts(images=any(is_image(inputs[name], hint) for name, hint in self._hints.items())))
        self._proven: list[Layout] = []
        self._offered: Layout | None = None
        self.seen: dict[str, Shape] = {}
        """The shapes of a real input, if there is one."""
        largest = max((row_size(inputs[name], hint) for name, hint in self._hints.items()), default=0)
        self.batches = next(batches for limit, batches in _BATCHES.items() if largest <= limit)

    def forms(self, number: int) -> Iterator[Arrays]:
        tried: list[dict[str, Shape]] = []
        for layout in dict.fromkeys([*self._proven, *self._layouts]):
            shapes = self._shapes(layout, number)
            too_large = bool(tried) and any(
                math.prod(shapes[name]) > (_MOST_STRINGS if spec.dtype == "string" else _MOST_VALUES)
                for name, spec in self._inputs.items()
            )
            if shapes in tried or too_large or len(tried) == _MOST_LAYOUTS:
                continue
            tried.append(shapes)
            self._offered = layout
            for variety in Variety:
                yield self._feed(shapes, Draw(number, variety, np.random.default_rng([number, variety.value])))

    def accepted(self) -> None:
        """Say that the source took the latest form, so that later probes begin with its like."""
        self._proven += [self._offered] if self._offered else []

    def _shapes(self, layout: Layout, number: int) -> dict[str, Shape]:
        """The shape of each input. A sparse tensor is under its `dense_shape`, as the dense one that it stands for."""
        shapes = {}
        for name, spec in self._inputs.items():
            seen = self.seen.get(name)
            if self._is_sparse(name) and name.endswith("/dense_shape"):
                spec, seen = spec.model_copy(update={"shape": (None,) * ((spec.shape or (2,))[0] or 2)}), None
            shapes[name] = layout.shape(spec, self._hints[name], seen, number, self.batches[number])
        return shapes

    def _is_sparse(self, name: str) -> bool:
        return all(f"{name.rpartition('/')[0]}/{part}" in self._inputs for part in ("indices", "values", "dense_shape"))

    def _feed(self, shapes: dict[str, Shape], draw: Draw) -> Arrays:
        shapes, structure = dict(shapes), Arrays()
        for name in self._inputs:
            stem, _, part = name.rpartition("/")
            if part == "dense_shape" and self._is_sparse(name):
                filled = draw.random.random(shapes[name]) < min(0.5, 8 / math.prod(shapes[name][1:]))
                filled.reshape(len(filled), -1)[:, 0] |= draw.variety is not Variety.FULL or not filled.any()
                structure |= {name: np.array(shapes[name]), f"{stem}/indices": np.argwhere(filled)}
                shapes[f"{stem}/values"] = (int(filled.sum()),)
            elif part == "row_splits" and f"{stem}/values" in self._inputs:
                rows = shapes[name][0]
                for level in (key for key in self._inputs if key.startswith(name)):
                    lengths = draw.random.integers(0 if draw.variety is Variety.FULL and rows > 1 else 1, 5, rows)
                    structure[level], rows = np.cumsum([0, *lengths]), int(lengths.sum())
                shapes[f"{stem}/values"] = (rows, *shapes[f"{stem}/values"][1:])
        flags = [name for name, spec in self._inputs.items() if spec.dtype == "bool"]
        return {
            name: structure[name].astype(spec.dtype)
            if name in structure
            else draw.values(
                name, spec.dtype, shapes[name], self._hints[name], flags.index(name) if name in flags else 0
            )
            for name, spec in self._inputs.items()
        }
