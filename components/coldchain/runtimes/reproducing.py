"""Whether a lower-precision variant gives, on this machine, the outputs that its bundle stores for it."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from coldchain.runtimes.arrays import Array, Arrays, Json, Runner, from_stored, is_float
from coldchain.runtimes.domain import OutsideDomain

_ROUNDING_ELSEWHERE = 0.05
"""Integer kernels round differently on other processors, which moves outputs about as much as quantizing did."""


def require_reproduced(bundle: Path, name: str, run: Runner) -> None:
    """Raise `ValueError` unless `run` gives the variant's stored outputs on the bundle's probes."""
    contract = json.loads((bundle / "signature.json").read_bytes())
    checks = json.loads((bundle / "checks.json").read_bytes())["variants"][name]["outputs"]
    answers = []
    for feed in _stored_arrays(bundle / "probes.npz", "inputs", contract):
        with suppress(OutsideDomain):
            answers.append({output: np.array(value) for output, value in run(feed).items()})
    stored = list(_stored_arrays(bundle / f"probes-{name}.npz", "outputs", contract))
    if not stored or len(answers) != len(stored):
        raise ValueError(
            f"It answers {len(answers)} of the bundle's probes here, and stores outputs for {len(stored)}."
        )
    for output, check in checks.items():
        error = relative_error([(then[output], now[output]) for then, now in zip(stored, answers, strict=True)])
        if error > min(check["tolerance"], max(_ROUNDING_ELSEWHERE, 2 * check["scaled_error"])):
            raise ValueError(f'Its output "{output}" differs here from the stored one, by {error:.3g}.')


def relative_error(pairs: Sequence[tuple[Array, Array]]) -> float:
    """The root mean square difference of numbers over the standard deviation of the expected ones.

    Of integers, flags and text it is the share that differ. Another shape, or NaN in another place, is infinitely far.
    """
    if any(expected.shape != found.shape for expected, found in pairs):
        return np.inf
    expected, found = (np.concatenate([pair[side].ravel() for pair in pairs]) for side in (0, 1))
    if not is_float(expected):
        return float(np.mean(expected != found)) if expected.size else 0.0
    expected, found = (x.astype(complex if x.dtype.kind == "c" else float) for x in (expected, found))
    finite = np.isfinite(expected) & np.isfinite(found)
    if not np.array_equal(expected[~finite], found[~finite], equal_nan=True):
        return np.inf
    expected, errors = expected[finite], np.abs(expected[finite] - found[finite])
    if not errors.any():
        return 0.0
    return float(np.sqrt(np.mean(errors**2)) / (expected.std() or np.abs(expected).max() or 1.0))


def _stored_arrays(file: Path, side: str, contract: Json) -> Iterator[Arrays]:
    """One side of each probe in a file, whose keys are `NUMBER/ORIGIN/SIDE/NAME`."""
    with np.load(file) as archive:
        for probe in dict.fromkeys("/".join(key.split("/")[:2]) for key in archive.files):
            specs = contract[side].items()
            yield {name: from_stored(archive[f"{probe}/{side}/{name}"], spec["dtype"]) for name, spec in specs}
