"""Judging a model file as it is now, in the worker: a bundle's variant, or a single file that another tool made."""

from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

from coldchain.compiler.checks.compare.foreign_contracts import contract_of
from coldchain.compiler.checks.compare.judge import DOES_NOT_LOAD, Judgement, crashed, failed, judge
from coldchain.compiler.checks.compare.pairing import by_name, pair_inputs, pair_outputs
from coldchain.compiler.checks.compare.variants import check_variant
from coldchain.compiler.probe_file import read_probes
from coldchain.compiler.targets.worker import in_worker
from coldchain.config.job import Machine
from coldchain.config.targets import TARGETS
from coldchain.runtimes.arrays import Arrays, Runner
from coldchain_registry.bundle import Contract, Manifest


def judge_paired(
    run: Runner, signature: Contract, contract: Contract, reference: Path, specified: Mapping[str, str]
) -> tuple[Judgement, dict[str, str], dict[str, str]]:
    """Judge a runner with the given `signature`. Also returns its name for each input and each output."""
    inputs = pair_inputs(contract.inputs, signature.inputs, specified)
    first = next(read_probes(reference, contract))

    def raw(feed: Arrays) -> Arrays:
        return run({theirs: feed[ours] for ours, theirs in inputs.items()})

    def first_results() -> Arrays:
        with suppress(Exception):  # each runtime has exceptions of its own, and the judge reports them
            return raw(first.inputs)
        return {}

    outputs = pair_outputs(
        first.outputs, first_results, by_name(contract.outputs, signature.outputs, specified), signature.outputs
    )
    if lacking := [name for name in contract.outputs if name not in outputs]:
        return failed(contract, f"the file has no output for {', '.join(lacking)}"), inputs, outputs

    def renamed(feed: Arrays) -> Arrays:
        results = raw(feed)
        return {ours: results[theirs] for ours, theirs in outputs.items()}

    return judge(renamed, read_probes(reference, contract), contract), inputs, outputs


def judge_single_file(
    target: str, file: Path, contract: Contract, reference: Path, specified: dict[str, str]
) -> tuple[Judgement, dict[str, str], dict[str, str]]:
    """`judge_paired` for an ONNX or LiteRT file."""
    with ExitStack() as stack:
        try:
            signature = contract_of(target, file)
            run = stack.enter_context(TARGETS[target].find_runtime()(file, signature.model_dump(), {}))
        except Exception as error:  # each runtime has exceptions of its own
            return crashed(contract, DOES_NOT_LOAD, error), {}, {}
        return judge_paired(run, signature, contract, reference, specified)


def judge_in_bundle(bundle: Path, name: str, reference: Path, machine: Machine) -> Judgement:
    """Check a float32 variant of a bundle in the worker."""
    arguments = (bundle, name, Manifest.read(bundle).variants[name], reference, machine)
    check: Judgement = in_worker(check_variant, *arguments, what=f"The {name} variant's runtime", machine=machine)
    return check
