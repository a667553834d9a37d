"""Measuring one output against the source's, probe by probe, and the verdict that follows from it."""

from dataclasses import dataclass, field

import numpy as np

from coldchain.compiler.checks.detections import text_codes
from coldchain.compiler.checks.differences import FLOAT32_TOLERANCE, describe, distances, largest, widened
from coldchain.compiler.probe_file import Probe
from coldchain.runtimes.arrays import Array, is_float
from coldchain_registry.bundle import OutputCheck, TensorSpec, Verdict, shape_fits

_BLUNT = 25  # a probe whose scale is this many times its values would let a real fault through
_RANDOM = (
    "the source disagrees with itself between runs. If a flag or a rate switches dropout on, fix its value with --pin"
)


@dataclass
class Tally:
    name: str
    spec: TensorSpec
    tolerance: float = FLOAT32_TOLERANCE
    ties: int = 0
    tied: bool = False
    doubt: str = ""
    fault: str = ""
    _failed: tuple[int, int] | None = None
    """The size and the number of the smallest probe that failed."""
    _error: float | None = None
    _scaled: float | None = None
    _products: Array = field(default_factory=lambda: np.zeros(3))
    _top1: Array = field(default_factory=lambda: np.zeros(2))
    _range: tuple[Array, Array] | None = None
    _finest: Array | float = np.inf
    _sharp: bool = False
    _answered: bool = False

    def fail(self, number: int, probe: Probe, fault: str = "") -> None:
        self.fault = self.fault or fault
        self._failed = min(self._failed or (probe.size, number), (probe.size, number))

    def add(self, number: int, probe: Probe, expected: Array, found: Array) -> None:
        self._answered |= probe.origin != "edge"
        self.tolerance = float(probe.tolerances.get(self.name, self.tolerance))
        scale = probe.scales.get(self.name, np.asarray((largest(expected) if is_float(expected) else 0) or 1.0))
        reach = probe.ties.get(self.name, np.zeros(()))
        random = bool(np.isinf(scale).all())
        self.doubt = _RANDOM if random else self.doubt
        self.tied |= bool(reach.any())
        # A random result may have any length, except along the axes that the contract fixes.
        fits = shape_fits((self.spec.shape or (None,) * expected.ndim) if random else expected.shape, found.shape)
        if expected.dtype != found.dtype or not fits:
            self.fail(number, probe, f"it is {describe(found)}, not {describe(expected)}")
        elif expected.size and not random:
            tied = np.broadcast_to(reach > 0, expected.shape)
            if tied.any() and expected.dtype.kind in "iu":
                tied = tied & (np.abs(widened(expected) - widened(found)) <= reach)
            self._compare(number, probe, expected, found, scale, tied)

    def result(self, *, declined: bool = False) -> OutputCheck:
        """`declined` says that the variant did not answer every probe."""
        verdict: Verdict = "fail"
        if self._failed:
            reason = self.fault or (
                f"it is off by {self._scaled:.2g} of its scale (at most {self._error:.3g}), "
                f"and {self.tolerance:g} is allowed"
            )
        else:
            reason = self.doubt or self._why_inconclusive(declined)
            verdict = "inconclusive" if reason else "pass"
        across, *norms = self._products
        return OutputCheck(
            verdict=verdict,
            reason=reason,
            max_abs_error=self._error,
            scaled_error=self._scaled,
            tolerance=self.tolerance if "float" in self.spec.dtype or "complex" in self.spec.dtype else None,
            cosine=float(np.clip(across / np.prod(np.sqrt(norms)), -1, 1)) if all(norms) else None,
            top1_agreement=float(self._top1[0] / self._top1[1]) if self._top1[1] else None,
            ties=self.ties,
            failed_probe=self._failed[1] if self._failed else None,
        )

    def is_constant(self) -> bool:
        """Whether the source gives the same output on every probe."""
        same = self._range is not None and not np.any(self._range[1] - self._range[0] > self._finest)
        return same and not self.doubt

    def _compare(self, number: int, probe: Probe, expected: Array, found: Array, scale: Array, tied: Array) -> None:
        apart = distances(expected, found)
        wrong = apart > self.tolerance * scale
        self.ties += int((wrong & tied).sum())
        if (unequal := np.isinf(apart) & ~tied).any():
            at = tuple(int(index) for index in np.argwhere(unequal)[0])
            kind = "are NaN or infinite in only one of the two" if is_float(expected) else "differ"
            fault = f"{unequal.sum()} of {unequal.size} values {kind}, the first at {list(at)}"
            if probe.origin != "sample":  # a reason can end up in a manifest, and a sample's values may not
                fault += f": it has {found.item(at)!r:.60}, not {expected.item(at)!r:.60}"
            self.fail(number, probe, fault)
        elif (wrong & ~tied).any():
            self.fail(number, probe)
        if is_float(expected):
            counted = np.isfinite(apart) & np.isfinite(widened(expected)) & ~(wrong & tied)
            self._measure(expected, found, np.where(counted, apart, 0), counted, scale)
        if not tied.all() and probe.origin != "edge":  # an edge can show a fault, but not that there is none
            self._sharp |= not is_float(expected) or bool(scale.max() <= _BLUNT * largest(expected))
            self._note_range(expected, scale)

    def _measure(self, expected: Array, found: Array, errors: Array, counted: Array, scale: Array) -> None:
        self._error = max(self._error or 0, float(errors.max()))
        self._scaled = max(self._scaled or 0, float((errors / scale).max()))
        want, got = (widened(value)[counted] / scale.max() for value in (expected, found))
        self._products += [np.vdot(left, right).real for left, right in ((want, got), (want, want), (got, got))]
        if expected.ndim == 2 and expected.shape[1] > 1 and expected.dtype.kind != "c" and self.name != "boxes":
            same = widened(expected).argmax(1) == widened(found).argmax(1)
            self._top1 += [same.sum(), same.size]

    def _note_range(self, expected: Array, scale: Array) -> None:
        """Keep the least and the greatest value seen at each position, merging the axes whose length varies."""
        numbers = (
            text_codes(expected)
            if expected.dtype == object
            else np.nan_to_num(widened(expected).real, posinf=0, neginf=0)
        )
        allowed = self.tolerance * scale if is_float(expected) else np.asarray(0.0)
        new = [numbers, -numbers, np.broadcast_to(allowed, numbers.shape)]
        old = [self._range[0], -self._range[1], np.asarray(self._finest)] if self._range else new
        if old[0].ndim != numbers.ndim:
            old, new = ([np.asarray(part.min()) for part in side] for side in (old, new))
        batched = self.spec.shape is not None and self.spec.shape[:1] == (None,)
        merged = tuple(
            axis for axis, size in enumerate(new[0].shape) if size != old[0].shape[axis] or (batched and axis == 0)
        )
        low, high, self._finest = (
            np.minimum(*(part.min(merged, keepdims=True) for part in pair)) for pair in zip(old, new, strict=True)
        )
        self._range = low, -high

    def _why_inconclusive(self, declined: bool) -> str:
        """Why this check could not have failed, or "" if it could have."""
        if declined and not self._answered:
            return "the variant declines every ordinary probe. Pass real inputs that it answers with --samples"
        if self._range is None:
            why = "its scores tie" if self.tied else "the source gives an empty output"
        elif self.is_constant():
            why = "the source gives the same output"
        elif not self._sharp:
            why = "rounding alone moves the source's output too much"
        else:
            return ""
        return f"{why} on every probe. Pass varied real inputs with --samples"
