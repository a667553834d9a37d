"""Running a variant on the probes, and judging its outputs against the source's."""

from collections.abc import Iterable, Iterator

import numpy as np

from coldchain.arrays import Array, Arrays, Runner, is_float
from coldchain.checks.probes import Probe
from coldchain.graph.errors import brief
from coldchain_registry.bundle import Contract, OutputCheck, VariantCheck, Verdict

FLOAT32_TOLERANCE = 2e-4


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    return max(verdicts, key=("pass", "approximate", "inconclusive", "fail").index, default="pass")


def judge(run: Runner, probes: Iterable[Probe], contract: Contract) -> VariantCheck:
    pairs: dict[str, list[tuple[Array, Array]]] = {name: [] for name in contract.outputs}
    try:
        for probe, results in _results(run, probes, contract):
            for name, expected in probe.outputs.items():
                pairs[name].append((expected, results[name]))
    except Exception as error:  # each runtime has exceptions of its own
        outputs = dict.fromkeys(pairs, OutputCheck(verdict="fail", reason=f"it does not run: {brief(error)}"))
    else:
        outputs = {name: _judge_output(found) for name, found in pairs.items()}
    return VariantCheck(verdict=worst(check.verdict for check in outputs.values()), outputs=outputs)


def _results(run: Runner, probes: Iterable[Probe], contract: Contract) -> Iterator[tuple[Probe, Arrays]]:
    carried: Arrays = {}
    for probe in probes:
        results = run(probe.inputs | carried)
        if probe.origin == "step":  # from here on the variant lives on its own state, as it will in use
            carried = {name: results[output] for name, output in contract.state.items()}
        yield probe, results


def _judge_output(pairs: list[tuple[Array, Array]]) -> OutputCheck:
    largest = scaled = 0.0
    for expected, found in pairs:
        if (expected.shape, expected.dtype) != (found.shape, found.dtype):
            reason = f"it is {found.dtype}{list(found.shape)}, not {expected.dtype}{list(expected.shape)}"
            return OutputCheck(verdict="fail", reason=reason)
        exact = ~np.isfinite(expected) | ~np.isfinite(found) if is_float(expected) else np.ones(expected.shape, bool)
        if not np.array_equal(expected[exact], found[exact], equal_nan=is_float(expected)):
            return OutputCheck(verdict="fail", reason="its values differ")
        if not exact.all():
            error = float(np.abs(expected[~exact].astype(float) - found[~exact].astype(float)).max())
            largest, scaled = max(largest, error), max(scaled, error / max(float(np.abs(expected[~exact]).max()), 1e-6))
    tolerance = FLOAT32_TOLERANCE if pairs[0][0].dtype.itemsize > 2 else 2e-2
    verdict: Verdict = "pass"
    reason = ""
    if scaled > tolerance:
        verdict, reason = "fail", f"it is off by {scaled:.2g} of its scale, and {tolerance:g} is allowed"
    elif len({str(row) for expected, _ in pairs for row in np.atleast_1d(expected).tolist()}) < 2:
        verdict, reason = "inconclusive", "the source gives the same output for every probe"
    return OutputCheck(verdict=verdict, reason=reason, max_abs_error=largest, scaled_error=scaled, tolerance=tolerance)
