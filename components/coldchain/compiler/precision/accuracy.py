"""Judging a lower-precision variant against the accuracy budget, on the samples that its making did not see."""

import tempfile
from pathlib import Path

from coldchain.compiler.checks.compare.judge import Judgement, RunError, failed
from coldchain.compiler.checks.compare.variants import variant_digests
from coldchain.compiler.precision.budget import Budget, Judged
from coldchain.compiler.precision.running import answers_of
from coldchain.compiler.precision.samples import BySample, Calls, sample_probes, samples_in, split_samples, write_calls
from coldchain.compiler.targets.fixed_shapes import fits
from coldchain.config.job import Machine
from coldchain.runtimes.processor import lacking_instructions
from coldchain_registry.bundle import Contract, Manifest, OutputCheck
from coldchain_registry.errors import CheckFailed, Refused


def check_accuracy(bundle: Path, name: str, reference: Path, budget: Budget, machine: Machine) -> Judgement:
    """The verdict is "approximate" within the budget, "fail" beyond it, and "inconclusive" if that cannot be told."""
    contract, files = Contract.read(bundle), variant_digests(bundle, name)
    try:
        if reason := lacking_instructions(Manifest.read(bundle).variants[name].instructions):
            raise Refused(reason)
        held_out = set(split_samples(reference, contract).judge)
    except Refused as error:
        unjudged = OutputCheck(verdict="inconclusive", reason=" ".join(str(error).split()).rstrip("."))
        return Judgement(verdict="inconclusive", outputs=dict.fromkeys(contract.outputs, unjudged))
    try:
        ways = [
            budget.judge(expected, found, list(contract.outputs))
            for expected, found in _comparisons(bundle, name, reference, held_out, machine)
        ]
    except CheckFailed as error:
        return failed(contract, str(error), RunError(reason=str(error))).model_copy(update={"files": files})
    outputs = {output: max((way[output] for way in ways), key=_badness).check for output in contract.outputs}
    beyond = any(check.verdict == "fail" for check in outputs.values())
    return Judgement(verdict="fail" if beyond else "approximate", outputs=outputs, files=files)


def _badness(judged: Judged) -> tuple[bool, float]:
    return judged.check.verdict == "fail", judged.figure


def _comparisons(
    bundle: Path, name: str, reference: Path, held_out: set[str], machine: Machine
) -> list[tuple[BySample, BySample]]:
    """The variant beside the source, in the samples' own batches, and then in those that it has a compiled copy for.

    The source has not run those, so there the checked float32 variant stands in for it.
    """
    contract, variants = Contract.read(bundle), Manifest.read(bundle).variants
    variant, expected, keys = variants[name], BySample(), []
    for probe in (item for item in sample_probes(reference, contract) if fits(item, variant.input_shapes)):
        samples = samples_in(probe, contract)
        keys.append([sample.key for sample in samples])
        expected |= {sample.key: sample.outputs for sample in samples if sample.key in held_out}
    found = answers_of(bundle, variant, contract, Calls(reference, keys), machine).outputs
    comparisons = [(expected, found)]
    if rows := next((shape[0] for shape in variant.settings.shapes.values() if shape), None):
        with tempfile.TemporaryDirectory(prefix="coldchain-") as scratch:
            calls = write_calls(reference, contract, held_out, Path(scratch, "calls.npz"), rows, variant.input_shapes)
            exact, lower = (
                answers_of(bundle, x, contract, calls, machine) for x in (variants[variant.target], variant)
            )
        comparisons.append((exact.outputs, lower.outputs))
    return comparisons
