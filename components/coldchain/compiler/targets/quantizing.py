"""What the targets' quantizers share: the ways to quantize, and which layer each op belongs to."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import Literal

from coldchain.compiler.graph.errors import brief
from coldchain_registry.bundle import Record
from coldchain_registry.errors import Refused

_MULTIPLICATIONS_PER_READ = 16
"""About how many a core makes in the time that one weight takes to come from memory."""


class Method(Record):
    """One way to quantize. Weights always have a scale for each channel."""

    smoothing: float = 0
    """How much of the difference between an activation's channels moves into the weights: SmoothQuant's alpha."""
    calibration: Literal["min-max", "mean min-max", "percentile"] | None = None
    """How the range of each activation is taken from the samples."""
    bias_correction: bool = False
    needs_vnni: bool = False
    """Whether the weights use all 8 bits. Without VNNI, only 7 keep the 16-bit sums of products from overflowing."""

    def describe(self) -> list[str]:
        parts = [
            self.smoothing and f"smoothing {self.smoothing:g}",
            self.calibration and f"{self.calibration} calibration",
            self.bias_correction and "bias correction",
        ]
        return [part for part in parts if part]


def work_of(weights: int, positions: int) -> int:
    """A layer's time in multiplications. One that is applied at few positions spends it waiting for its weights."""
    return max(1, weights * max(positions, _MULTIPLICATIONS_PER_READ))


def with_followers(ops: Iterable[tuple[str, list[str]]], layers: Collection[str], chosen: Collection[str]) -> set[str]:
    """The `chosen` layers, and the ops between each of them and the next layer, such as its activation.

    `ops` gives each op's name and those of the ops that it reads, in an order that they can run in. What comes before
    every layer goes with the first.
    """
    order: list[str] = []
    latest: dict[str, int] = {}
    for name, sources in ops:
        order += [name] if name in layers else []
        latest[name] = len(order) - 1 if name in layers else max((latest.get(x, 0) for x in sources), default=0)
    return {name for name, number in latest.items() if order and order[number] in chosen}


@contextmanager
def refusing_for(quantizer: str) -> Iterator[None]:
    try:
        yield
    except (Refused, MemoryError):
        raise
    except Exception as error:  # quantizers raise all kinds
        raise Refused(f"{quantizer} cannot quantize it: {brief(error)}") from error
