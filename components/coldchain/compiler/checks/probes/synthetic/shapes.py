"""Sizes for dynamic dimensions. A model does not say which it takes, so there is a list of ways to try."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from coldchain.compiler.checks.probes.synthetic.hints import Hint
from coldchain_registry.bundle import TensorSpec

Shape = tuple[int, ...]

_SHORT = (4, 7, 12, 3, 16, 9, 24, 5)
_UNEVEN = (32, 45, 64, 37, 48, 33, 40, 51)
_HALVABLE = (64, 96, 32, 128, 64, 32, 96, 64)
_LARGE = (224, 256, 320, 224, 256, 224, 320, 256)


@dataclass(frozen=True)
class Layout:
    """One way to choose sizes. Inputs get the same size on the same axis, as ids and their mask must."""

    sizes: tuple[int, ...] | None
    """By probe and axis. None makes every dynamic size the batch size."""
    first: str = "batch"
    """What a dynamic first axis is: a "batch", always "one", or a "size" like the others."""
    rank: int | None = None
    channels: int = 3
    as_seen: bool = False
    """Take what is not the batch from a real input."""

    def shape(self, spec: TensorSpec, hint: Hint, seen: Shape | None, number: int, batch: int) -> Shape:
        ranks = (self.rank, None if seen is None else len(seen), hint.rank, 1 if spec.dtype == "string" else 2)
        dims = (None,) * next(rank for rank in ranks if rank is not None) if spec.shape is None else spec.shape

        def size(axis: int) -> int:
            if axis == 0 and self.first != "size":
                return batch if self.first == "batch" else 1
            if self.as_seen and seen and len(seen) == len(dims):
                return seen[axis]
            if axis == len(dims) - 1 and hint.width and hint.rank == len(dims):
                return hint.width
            if axis == len(dims) - 1 and len(dims) > 3:
                return self.channels
            return self.sizes[(number + axis) % len(self.sizes)] if self.sizes else batch

        return tuple(size(axis) if fixed is None else fixed for axis, fixed in enumerate(dims))


def layouts(*, images: bool) -> Iterator[Layout]:
    """The layouts to try, the most varied first. Images start large enough to reach all of a deep kernel."""
    ladders = [_UNEVEN, _HALVABLE, _SHORT] if images else [_SHORT, _UNEVEN, _HALVABLE]
    for first in ("batch", "size", "one"):
        yield from (Layout(sizes, first) for sizes in ladders)
        yield Layout(_SHORT, first, as_seen=True)
        yield from (Layout(sizes, first) for sizes in (None, (1,), (64,), _LARGE))
        yield Layout(_HALVABLE, first, channels=1)
        for rank in (1, 0, 4, 3, 2):
            yield from (Layout(sizes, first, rank) for sizes in (_SHORT, (64,)))


def is_image(spec: TensorSpec, hint: Hint) -> bool:
    if spec.shape is None:
        return (hint.rank or 0) == 4
    return len(spec.shape) == 4 or (spec.shape[:2] == (None, None) and spec.shape[2:] in ((1,), (3,), (4,)))


def row_size(spec: TensorSpec, hint: Hint) -> int:
    """Roughly how many values one example has."""
    return math.prod(size or 64 for size in (spec.shape or (None,) * (hint.rank or 2))[1:])
