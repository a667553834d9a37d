"""Checking the files of one variant of a bundle."""

from pathlib import Path

from coldchain.compiler.checks.compare.judge import Judgement, load_and_judge
from coldchain.compiler.checks.loading import load_to_check
from coldchain.compiler.probe_file import read_probes
from coldchain.compiler.targets.fixed_shapes import fits
from coldchain.config.job import Machine
from coldchain_registry.bundle import Contract, Variant, VariantCheck
from coldchain_registry.bundle.digests import FileDigests, folder_digests
from coldchain_registry.errors import CheckFailed

_MOST_OUTPUTS_SHOWN = 8


def variant_digests(bundle: Path, name: str) -> FileDigests:
    return {f"{name}/{file}": digest for file, digest in folder_digests(bundle / name).items()}


def check_variant(bundle: Path, name: str, variant: Variant, reference: Path, machine: Machine) -> Judgement:
    """Load the written files in the variant's own runtime, and compare with those probes whose shapes it takes."""
    contract, files = Contract.read(bundle), variant_digests(bundle, name)
    probes = (probe if fits(probe, variant.input_shapes) else None for probe in read_probes(reference, contract))
    check = load_and_judge(lambda: load_to_check(bundle, variant, contract, machine), probes, contract)
    return check.model_copy(update={"files": files})


def faults(check: VariantCheck) -> list[str]:
    """One line for each way in which outputs fail."""
    outputs: dict[str, list[str]] = {}
    for name, item in check.outputs.items():
        if item.verdict == "fail":
            outputs.setdefault(item.reason.rstrip("."), []).append(f'"{name}"')
    lines = [f"output {', '.join(names)}: {reason}." for reason, names in outputs.items()]
    return lines[:_MOST_OUTPUTS_SHOWN] + ["More outputs fail."] * (len(lines) > _MOST_OUTPUTS_SHOWN)


def require_pass(name: str, check: VariantCheck) -> None:
    if lines := faults(check):
        headline = f"The {name} variant does not compute what the source does."
        raise CheckFailed("\n  ".join([headline, *lines, *check.diagnosis]))
