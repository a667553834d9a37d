"""The documents in a bundle. docs/bundle-format.md describes them for readers in other languages."""

from pathlib import Path
from typing import Self

from coldchain_registry.bundle.checks import Checks, OutputCheck, VariantCheck, Verdict
from coldchain_registry.bundle.contract import Contract, TensorSpec, shape_fits
from coldchain_registry.bundle.documents import Document, Record
from coldchain_registry.bundle.manifest import (
    FORMAT_VERSION,
    Dataset,
    Domain,
    InputLimits,
    Manifest,
    PassRecord,
    RunSettings,
    Search,
    SourceInfo,
    Timing,
    TrainingRun,
    Trial,
    Variant,
)

__all__ = [
    "FORMAT_VERSION",
    "PROBES_FILE",
    "PROVENANCE_FILE",
    "REPORT_FILE",
    "REVOCATIONS_FILE",
    "SIGNATURE_FILE",
    "Bundle",
    "Checks",
    "Contract",
    "Dataset",
    "Document",
    "Domain",
    "InputLimits",
    "Manifest",
    "OutputCheck",
    "PassRecord",
    "Record",
    "RunSettings",
    "Search",
    "SourceInfo",
    "TensorSpec",
    "Timing",
    "TrainingRun",
    "Trial",
    "Variant",
    "VariantCheck",
    "Verdict",
    "own_outputs_file",
    "shape_fits",
]

PROBES_FILE = "probes.npz"
REPORT_FILE = "report.html"
PROVENANCE_FILE = "provenance.json"
SIGNATURE_FILE = "model.sig"
REVOCATIONS_FILE = "revocations.json"


def own_outputs_file(variant: str) -> str:
    """The file that holds what a lower-precision variant gave on the probes."""
    return f"probes-{variant}.npz"


class Bundle(Record):
    """A bundle on disk, and what its documents say."""

    folder: Path
    manifest: Manifest
    contract: Contract
    checks: Checks
    digest: str | None = None
    """Set once its files are verified."""
    signed_by: str | None = None
    """The id of the trusted key whose signature was verified."""

    @classmethod
    def read(cls, folder: Path, digest: str | None = None, signed_by: str | None = None) -> Self:
        manifest, contract, checks = Manifest.read(folder), Contract.read(folder), Checks.read(folder)
        return cls(
            folder=folder, manifest=manifest, contract=contract, checks=checks, digest=digest, signed_by=signed_by
        )
