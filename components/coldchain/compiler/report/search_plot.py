"""Where each trial of the search for a lower precision lies on the report's plot of latency against error."""

import math
from dataclasses import dataclass

from coldchain_registry.bundle import Manifest, Trial

_LEFT, _RIGHT, _TOP, _BOTTOM = 50, 620, 14, 270
_SMALLEST_EXPONENT = -4
"""The error axis is logarithmic, from ten to this power up to 1. The latency axis is linear, from 0."""


@dataclass(frozen=True)
class SearchPlot:
    manifest: Manifest

    @property
    def trials(self) -> list[Trial]:
        return self.manifest.search.trials if self.manifest.search else []

    @property
    def slowest(self) -> float:
        exact = self.manifest.variants[self.manifest.fastest].timing
        return max([exact.p50_ms if exact else 0, *(trial.milliseconds for trial in self.trials)])

    def is_kept(self, trial: Trial) -> bool:
        return trial.chosen and trial.variant in self.manifest.variants

    def x(self, error: float | None) -> float:
        exponent = 0 if error is None else math.log10(min(max(error, 10**_SMALLEST_EXPONENT), 1))
        return round(_RIGHT - (_RIGHT - _LEFT) * exponent / _SMALLEST_EXPONENT, 1)

    def y(self, milliseconds: float) -> float:
        return round(_BOTTOM - (_BOTTOM - _TOP) * milliseconds / self.slowest, 1)
