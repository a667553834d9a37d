"""Judging a lower-precision variant against the recipe's accuracy budget, on samples that calibration did not see."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from coldchain.compiler.checks.compare.judge import DOES_NOT_RUN, Judgement, crashed
from coldchain.compiler.checks.compare.variants import variant_digests
from coldchain.compiler.probe_file import Probe, feed_digest, read_probes, write_probes
from coldchain.compiler.targets.fixed_shapes import fits
from coldchain.config.job import Machine
from coldchain.runtimes.arrays import Array, Arrays, is_float
from coldchain.runtimes.variants import load_variant
from coldchain_registry.bundle import Contract, OutputCheck, Variant
from coldchain_registry.errors import ColdchainError, Refused

FEWEST_SAMPLES = 8


def write_calibration(reference: Path, contract: Contract, file: Path) -> None:
    """Write the half of the samples that calibration may see, as probes of one sample each."""
    unwritten = _calibration_half(reference, contract)

    def chosen() -> Iterator[Probe]:
        for probe in _sample_probes(reference, contract):
            for rows in _samples_in(probe, contract):
                if (key := _key(probe, rows)) in unwritten:
                    unwritten.remove(key)
                    yield Probe("sample", _taken(probe.inputs, rows), _taken(probe.outputs, rows))

    write_probes(file, chosen())


def check_accuracy(
    bundle: Path, name: str, variant: Variant, reference: Path, machine: Machine, budget: float
) -> Judgement:
    """The verdict is "approximate" within `budget`, and "fail" beyond it. Raises `Refused` for too few samples."""
    contract, files = Contract.read(bundle), variant_digests(bundle, name)
    seen = _calibration_half(reference, contract)
    pairs: dict[str, list[tuple[Array, Array]]] = {output: [] for output in contract.outputs}
    try:
        with load_variant(bundle, variant, contract, machine) as run:
            for probe in _sample_probes(reference, contract):
                results = run(probe.inputs) if fits(probe, variant.input_shapes) else None
                for rows in _samples_in(probe, contract):
                    if results and (key := _key(probe, rows)) not in seen:
                        seen.add(key)
                        found = _taken(results, rows)
                        for output, expected in _taken(probe.outputs, rows).items():
                            pairs[output].append((expected, found[output]))
    except ColdchainError:
        raise
    except Exception as error:  # each runtime has exceptions of its own
        return crashed(contract, DOES_NOT_RUN, error).model_copy(update={"files": files})
    outputs = {output: judge_accuracy(found, budget) for output, found in pairs.items()}
    failed = any(check.verdict == "fail" for check in outputs.values())
    return Judgement(verdict="fail" if failed else "approximate", outputs=outputs, files=files)


def judge_accuracy(pairs: list[tuple[Array, Array]], budget: float) -> OutputCheck:
    """Two shares must be within the budget: the error, and for vectors of scores, how often the top one moves.

    The error of numbers is their root mean square difference over the standard deviation of the source's.
    That of integers, flags and text is the share that differ.
    """
    if not pairs:
        return OutputCheck(verdict="fail", reason="no held-out sample has a shape that it takes")
    if any(expected.shape != found.shape for expected, found in pairs):
        return OutputCheck(verdict="fail", reason="its shape is not the source's")
    expected, found = (np.concatenate([pair[side].ravel() for pair in pairs]) for side in (0, 1))
    largest = agreement = None
    if is_float(expected):
        expected, found = expected.astype(float), found.astype(float)
        finite = np.isfinite(expected) & np.isfinite(found)
        if not np.array_equal(expected[~finite], found[~finite], equal_nan=True):
            return OutputCheck(verdict="fail", reason="it has infinities or NaN where the source has not")
        errors = np.abs(expected[finite] - found[finite])
        largest = float(errors.max(initial=0))
        spread = (expected[finite].std() or np.abs(expected[finite]).max() or 1.0) if largest else 1.0
        error = float(np.sqrt(np.mean(errors**2)) / spread) if largest else 0.0
        if all(pair[0].ndim == 2 and pair[0].shape[1] > 1 and len(pair[0]) for pair in pairs):
            agreement = float(np.mean(np.concatenate([want.argmax(1) == got.argmax(1) for want, got in pairs])))
    else:
        error = float(np.mean(expected != found)) if expected.size else 0.0
    reason = ""
    if error > budget:
        reason = f"its error is {error:.3g}, and the accuracy budget is {budget:g}"
    elif agreement is not None and round(1 - agreement, 9) > budget:
        reason = f"its top score moves in {1 - agreement:.3g} of the samples, and the accuracy budget is {budget:g}"
    return OutputCheck(
        verdict="fail" if reason else "approximate",
        reason=reason or f"within the accuracy budget on {len(pairs)} held-out samples",
        max_abs_error=largest,
        scaled_error=error,
        tolerance=budget,
        top1_agreement=agreement,
    )


def _calibration_half(reference: Path, contract: Contract) -> set[str]:
    """The digests of the samples that calibrate. Splitting by digest keeps order and repeats from leaking any."""
    probes = _sample_probes(reference, contract)
    keys = sorted({_key(probe, rows) for probe in probes for rows in _samples_in(probe, contract)})
    if len(keys) < FEWEST_SAMPLES:
        raise Refused(
            f"A lower precision needs {FEWEST_SAMPLES} or more different real inputs, and there are {len(keys)}.\n"
            "  Pass them with --samples. Half calibrate, and the other half judge."
        )
    return set(keys[: len(keys) // 2])


def _sample_probes(reference: Path, contract: Contract) -> Iterator[Probe]:
    return (probe for probe in read_probes(reference, contract) if probe.origin == "sample")


def _samples_in(probe: Probe, contract: Contract) -> list[slice | None]:
    """Each row, if every input and output has one for each sample. Otherwise the probe is one sample, named None."""
    lengths = {value.shape[:1] for value in (*probe.inputs.values(), *probe.outputs.values())}
    batched = all(spec.shape is None or spec.shape[:1] == (None,) for spec in contract.inputs.values())
    if not batched or len(lengths) != 1 or not (length := lengths.pop()):
        return [None]
    return [slice(row, row + 1) for row in range(length[0])]


def _taken(arrays: Arrays, rows: slice | None) -> Arrays:
    return arrays if rows is None else {name: value[rows] for name, value in arrays.items()}


def _key(probe: Probe, rows: slice | None) -> str:
    return feed_digest(_taken(probe.inputs, rows))
