"""Running a variant on the probes, and judging its outputs against the source's."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace

import numpy as np

from coldchain.compiler.checks import detections
from coldchain.compiler.checks.compare.selections import of_one_length, slack_key
from coldchain.compiler.checks.compare.tally import Tally
from coldchain.compiler.checks.detections import DETECTION, SPARE, SWAMPED
from coldchain.compiler.checks.differences import FLOAT32_TOLERANCE, describe
from coldchain.compiler.graph.errors import brief, needs_onednn, raise_if_out_of_resources
from coldchain.compiler.probe_file import MADE_UP, REAL, Probe
from coldchain.runtimes.arrays import Arrays, Runner
from coldchain_registry.bundle import Contract, OutputCheck, Record, VariantCheck, Verdict
from coldchain_registry.errors import ColdchainError, OutsideDomain

DOES_NOT_LOAD, DOES_NOT_RUN = "it does not load", "it does not run"


class RunError(Record):
    """A runtime raised an error instead of giving numbers."""

    reason: str
    needs_onednn: bool = False


class Judgement(VariantCheck):
    """A check with its cause, which decides between a refusal and a failure. checks.json leaves the cause out."""

    error: RunError | None = None


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    return max(verdicts, key=("pass", "approximate", "inconclusive", "fail").index, default="pass")


def failed(contract: Contract, reason: str, error: RunError | None = None) -> Judgement:
    outputs = dict.fromkeys(contract.outputs, OutputCheck(verdict="fail", reason=reason))
    return Judgement(verdict="fail", outputs=outputs, error=error)


def run_error(what: str, error: Exception) -> RunError:
    return RunError(reason=f"{what}: {brief(error)}", needs_onednn=needs_onednn(error))


def crashed(contract: Contract, what: str, error: Exception) -> Judgement:
    """The judgement of a variant whose runtime raised `error`."""
    cause = run_error(what, error)
    return failed(contract, cause.reason, cause)


def load_and_judge(
    load: Callable[[], AbstractContextManager[Runner]], probes: Iterable[Probe | None], contract: Contract
) -> Judgement:
    with ExitStack() as stack:
        try:
            run = stack.enter_context(load())
        except (ColdchainError, MemoryError):
            raise
        except Exception as error:  # each runtime has exceptions of its own
            return crashed(contract, DOES_NOT_LOAD, error)
        return judge(run, probes, contract)


def judge(run: Runner, probes: Iterable[Probe | None], contract: Contract) -> Judgement:
    """Run each probe and compare the outputs. None stands for a skipped probe, so the others keep their numbers."""
    tallies = {name: Tally(name, spec) for name, spec in contract.outputs.items()}
    carried: Arrays = {}
    declined, selected, stopped = 0, set[str](), None
    for number, probe in enumerate(probes):
        if probe is None:
            continue
        try:
            results = run(probe.inputs | (carried if probe.origin == "step" else {}))
            results = {name: np.asarray(results[name]) for name in tallies}
        except OutsideDomain as error:
            if probe.origin in MADE_UP:
                declined += 1
                continue
            stopped = _stop(
                tallies, number, probe, RunError(reason=f"{DOES_NOT_RUN} exactly on the {probe.origin}: {error}")
            )
            break
        except (ColdchainError, MemoryError):
            raise
        except Exception as error:  # each runtime has exceptions of its own
            raise_if_out_of_resources(error)
            if probe.origin == "edge":  # an error is no wrong answer, and the model is of use without that input
                declined += 1
                continue
            given = ", ".join(describe(value) for value in list(probe.inputs.values())[:4]) or "no input"
            stopped = _stop(tallies, number, probe, run_error(f"{DOES_NOT_RUN} on {given}", error))
            break
        if probe.origin == "step":  # from here on the variant lives on its own state, as it will in use
            carried = {name: results[output] for name, output in contract.state.items()}
        if _comparable_as_sets(probe, results):
            probe, results = _in_one_order(number, probe, results, tallies)
        probe, results = of_one_length(probe, results)
        selected |= {name for name in tallies if slack_key(name) in probe.ties}
        for name, tally in tallies.items():
            tally.add(number, probe, probe.outputs[name], results[name])
    outputs = {name: tally.result(declined=bool(declined)) for name, tally in tallies.items()}
    outputs |= _one_class_is_enough(outputs, tallies, selected.union(DETECTION * (tallies.keys() >= set(DETECTION))))
    verdict = worst(check.verdict for check in outputs.values())
    return Judgement(verdict=verdict, outputs=outputs, declined_probes=declined, error=stopped)


def _stop(tallies: dict[str, Tally], number: int, probe: Probe, error: RunError) -> RunError | None:
    """Fail every output. Returns `error` as the cause, unless each output has already been found wrong."""
    is_cause = not all(tally.fault for tally in tallies.values())
    for tally in tallies.values():
        tally.fail(number, probe, error.reason)
    return error if is_cause else None


def _comparable_as_sets(probe: Probe, results: Arrays) -> bool:
    if not (detections.are_detections(probe.outputs) and detections.are_detections(results)):
        return False
    expected, found = probe.outputs["boxes"], results["boxes"]
    same_kind = expected.shape[-1] == found.shape[-1] and (
        expected.ndim == found.ndim == 2 or expected.shape == found.shape
    )
    same_types = all(probe.outputs[name].dtype == results[name].dtype for name in DETECTION)
    return same_kind and same_types and not np.isinf(probe.scales.get("scores", 0)).any()


def _in_one_order(number: int, probe: Probe, results: Arrays, tallies: dict[str, Tally]) -> tuple[Probe, Arrays]:
    """Pair the detections, fail those without a partner, and return both sides with only the pairs, in one order."""
    expected, found = detections.as_rows(probe.outputs), detections.as_rows(results)
    tolerances = {name: probe.tolerances.get(name, FLOAT32_TOLERANCE) for name in DETECTION}
    allowed = detections.allowances(probe.outputs, probe.scales, tolerances)
    partners = detections.pair_up(expected, found, allowed)
    unpaired = detections.unpaired(expected, found, partners)
    missing, extra = (detections.not_among(rows, probe.ties.get(SPARE, expected[:0]), allowed) for rows in unpaired)
    tallies["boxes"].ties += sum(map(len, unpaired)) - len(missing) - len(extra)
    differs = len(missing) or len(extra)
    if differs and SWAMPED in probe.ties:  # it neither fails nor counts as proof
        partners[:] = -1
        for name in DETECTION:
            tallies[name].tied = True
        if probe.origin in REAL:
            tallies["boxes"].doubt = "its detections differ on a sample where too many scores tie to tell why"
    elif differs:
        name, fault = detections.complaint(missing, extra, allowed, (len(expected), len(found)))
        tallies[name].fail(number, probe, fault)
    elif len(expected) == len(found) and np.array_equal(partners, np.arange(len(found))):
        return replace(probe, ties={key: ties for key, ties in probe.ties.items() if key not in DETECTION}), results

    # Other outputs with a row for each detection, such as masks, go with them.
    leading = [side["scores"].shape for side in (probe.outputs, results)]
    rank = len(leading[0])
    along = [name for name in tallies if [probe.outputs[name].shape[:rank], results[name].shape[:rank]] == leading]

    def taken(arrays: Arrays, rows: np.ndarray) -> Arrays:
        shape = arrays["scores"].shape
        return arrays | {name: arrays[name][np.unravel_index(rows, shape)] for name in along}

    paired = np.flatnonzero(partners >= 0)
    scales = probe.scales | {name: np.asarray(probe.scales[name].max()) for name in along if name in probe.scales}
    ties = {name: mask for name, mask in probe.ties.items() if name not in along}
    probe = replace(probe, outputs=taken(probe.outputs, paired), scales=scales, ties=ties)
    return probe, taken(results, partners[paired])


def _one_class_is_enough(
    outputs: dict[str, OutputCheck], tallies: dict[str, Tally], selected: set[str]
) -> dict[str, OutputCheck]:
    """Pass the constant outputs of a set of detections, such as its class, if its boxes or scores vary and pass."""
    if not any(outputs[name].verdict == "pass" and outputs[name].tolerance for name in selected):
        return {}
    constant = [name for name in selected if outputs[name].verdict == "inconclusive" and tallies[name].is_constant()]
    return {name: outputs[name].model_copy(update={"verdict": "pass", "reason": ""}) for name in constant}
