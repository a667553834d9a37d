"""Checking the files of one variant of a bundle."""

from pathlib import Path

from coldchain.checks.judge import judge
from coldchain.checks.probes import read_probes
from coldchain.job import Machine
from coldchain.targets import find_target
from coldchain_registry.bundle import Contract, Variant, VariantCheck
from coldchain_registry.digests import FileDigests, folder_digests
from coldchain_registry.errors import CheckFailed


def variant_digests(bundle: Path, name: str) -> FileDigests:
    return {f"{name}/{file}": digest for file, digest in folder_digests(bundle / name).items()}


def check_variant(bundle: Path, name: str, variant: Variant, reference: Path, machine: Machine) -> VariantCheck:
    """Load the written files in the variant's own runtime, and compare with the probes in `reference`."""
    contract, files = Contract.read(bundle), variant_digests(bundle, name)
    with find_target(variant.target).load(bundle / variant.file, contract, machine) as run:
        return judge(run, read_probes(reference, contract), contract).model_copy(update={"files": files})


def require_pass(name: str, check: VariantCheck) -> None:
    failures = [
        f'output "{output}": {item.reason}.' for output, item in check.outputs.items() if item.verdict == "fail"
    ]
    if failures:
        raise CheckFailed("\n  ".join([f"The {name} variant does not compute what the source does.", *failures]))
