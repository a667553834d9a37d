"""The documents in a bundle. docs/bundle-format.md describes them for readers in other languages."""

from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, ValidationError, field_validator

from coldchain_registry.digests import FileDigests
from coldchain_registry.errors import UsageError, VerificationFailed

FORMAT_VERSION = 1
PROBES_FILE = "probes.npz"
REPORT_FILE = "report.html"
PROVENANCE_FILE = "provenance.json"
SIGNATURE_FILE = "model.sig"

Verdict = Literal["pass", "inconclusive", "fail"]


class Record(BaseModel):
    """An immutable value that travels as JSON."""

    model_config = ConfigDict(frozen=True)


class Document(Record):
    """A record that is one file of a bundle."""

    file_name: ClassVar[str]

    @classmethod
    def read(cls, folder: Path) -> Self:
        path = folder / cls.file_name
        if not path.is_file():
            raise UsageError(f"{folder} is not a Coldchain bundle: it has no {cls.file_name}.")
        try:
            return cls.model_validate_json(path.read_bytes())
        except ValidationError as error:
            raise VerificationFailed(f"{path} is damaged: {error.errors()[0]['msg']}.") from error

    def write(self, folder: Path) -> None:
        (folder / self.file_name).write_text(self.model_dump_json(indent=2) + "\n", encoding="utf-8")


class TensorSpec(Record):
    """One input or output. `None` is a dynamic dimension or, for the whole shape, an unknown rank."""

    tensor: str
    dtype: str
    shape: tuple[int | None, ...] | None

    def describe(self) -> str:
        sizes = ["..."] if self.shape is None else ["?" if size is None else str(size) for size in self.shape]
        return f"{self.dtype}[{', '.join(sizes)}]"


class Contract(Document):
    """What a model takes and gives, under the source's names."""

    file_name = "signature.json"

    inputs: dict[str, TensorSpec]
    outputs: dict[str, TensorSpec]
    state: dict[str, str] = {}
    """For explicit state: each state input, and the output to feed it on the next call."""


class Dataset(Record):
    name: str
    digest: str
    source: str = ""
    context: str | None = None


class TrainingRun(Record):
    """What MLflow knew of the run that trained the source, at the time of the export."""

    run_id: str
    git_commit: str | None = None
    user: str | None = None
    parameters: dict[str, str] = {}
    metrics: dict[str, float] = {}
    datasets: list[Dataset] = []


class SourceInfo(Record):
    """Where a bundle came from. Name, version and the rest are known only for a registered source."""

    uri: str
    digest: str
    format: str | None = None
    name: str | None = None
    version: int | None = None
    created_ms: int | None = None
    training: TrainingRun | None = None


class PassRecord(Record):
    name: str
    nodes_before: int
    nodes_after: int
    removed: dict[str, int]
    """How many fewer nodes of each op there were afterwards."""


class Timing(Record):
    batch_size: int
    threads: int
    p50_ms: float
    p95_ms: float
    per_second: float
    load_ms: float


class Variant(Record):
    """A target at a precision. Its name is its folder's name."""

    target: str
    precision: str = "float32"
    file: str
    size_bytes: int
    notes: list[str] = []
    """Where this variant differs from the contract."""
    timing: Timing | None = None


class Manifest(Document):
    file_name = "manifest.json"

    format_version: int = FORMAT_VERSION
    name: str | None = None
    """The exported model's name and its export key; a bundle made without a registry has neither."""
    key: str | None = None
    source: SourceInfo
    recipe: dict[str, Any]
    toolchain: dict[str, str]
    passes: list[PassRecord] = []
    variants: dict[str, Variant] = {}
    skipped: dict[str, str] = {}
    """Variants that were tried and left out, with the reason."""
    fastest: str = "graphdef"
    hardware: str | None = None
    warnings: list[str] = []

    @field_validator("format_version")
    @classmethod
    def _readable(cls, version: int) -> int:
        if version > FORMAT_VERSION:
            raise UsageError(f"The bundle has format {version} and this Coldchain reads {FORMAT_VERSION}. Upgrade it.")
        return version


class OutputCheck(Record):
    """How one output of one variant compared with the source, over all probes."""

    verdict: Verdict
    reason: str = ""
    max_abs_error: float | None = None
    scaled_error: float | None = None
    """The largest error as a share of the output's scale, which is also the tolerance that would have passed."""
    tolerance: float | None = None
    cosine: float | None = None
    top1_agreement: float | None = None


class VariantCheck(Record):
    verdict: Verdict
    outputs: dict[str, OutputCheck]
    files: FileDigests = {}
    """The bytes that were loaded and judged."""


class Checks(Document):
    file_name = "checks.json"

    verdict: Verdict
    probes: dict[str, int]
    """How many probes of each origin were run."""
    variants: dict[str, VariantCheck]

    @property
    def files(self) -> FileDigests:
        return {name: digest for check in self.variants.values() for name, digest in check.files.items()}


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
