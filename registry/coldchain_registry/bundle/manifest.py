"""manifest.json: where a bundle came from, how it was built, and which variants it holds."""

from typing import Any

from pydantic import field_validator

from coldchain_registry.bundle.documents import Document, Record
from coldchain_registry.errors import UsageError

FORMAT_VERSION = 1
WITHOUT_GRAPHDEF = 2
"""The format of a bundle whose weights are too many for graphdef. Readers of format 1 count on that variant."""


class Dataset(Record):
    name: str
    digest: str
    source: str = ""
    context: str | None = None


class TrainingRun(Record):
    """What MLflow knew of the run that trained the source, at the time of the export."""

    run_id: str
    model_id: str | None = None
    """The logged model, in MLflow 3."""
    other_models: int | None = None
    """How many other models the run logged or evaluated. If None, `metrics` are the run's, whoever's they were."""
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
    wrapper: str | None = None
    """The code that an MLflow model has around its network. Its `predict` was the reference, unless `unwrapped`."""
    unwrapped: str | None = None
    """The artifact that was exported alone, without that code."""
    environment: dict[str, str] | None = None
    """The versions that it was loaded and run with, if that was in its training environment and not the builder."""


class PassRecord(Record):
    name: str
    nodes_before: int
    nodes_after: int
    removed: dict[str, int]
    """How many fewer nodes of each op there were afterwards."""


class Timing(Record):
    """One call on the hardware that the manifest names. `per_second` counts rows."""

    batch_size: int
    threads: int
    p50_ms: float
    p95_ms: float
    per_second: float
    load_ms: float


class InputLimits(Record):
    """What a variant asks of one input, beyond the contract."""

    lowest: int | float | None = None
    highest: int | float | None = None
    takes_nan: bool = True
    takes_empty: bool = True

    def describe(self) -> str:
        bounds = (("below", self.lowest), ("above", self.highest))
        parts = [f"holds nothing {side} {bound:.16g}" for side, bound in bounds if bound is not None]
        return ", ".join(parts + ["holds no NaN"] * (not self.takes_nan) + ["is not empty"] * (not self.takes_empty))


class Domain(Record):
    """The inputs for which a variant gives the source's answer. Coldchain's loaders decline any other."""

    inputs: dict[str, InputLimits] = {}
    conditions: list[str] = []
    """What must hold of values that are computed inside the model. The variant tests these itself."""
    output: str | None = None
    """The added int32[1] output that says how that went: 0, or the number from 1 of a condition that does not hold."""

    def describe(self) -> list[str]:
        """All that must hold, as clauses."""
        return [f'input "{name}" {limits.describe()}' for name, limits in self.inputs.items()] + self.conditions


class RunSettings(Record):
    """How a variant's runtime was set up when it was checked. Coldchain's loaders do the same."""

    properties: dict[str, str] = {}
    """The runtime's own, such as the precision that OpenVINO computes in."""
    shapes: dict[str, tuple[int, ...]] = {}
    """Calls of exactly these shapes go to a copy that is compiled for them. Other calls work too."""
    most_threads: int | None = None
    """Set where more threads were slower."""


class Variant(Record):
    """A target at a precision. Its name is its folder's name."""

    target: str
    precision: str = "float32"
    file: str
    front: str | None = None
    """If the model is split, the GraphDef that computes the inputs of `file`. It needs TensorFlow."""
    size_bytes: int
    notes: list[str] = []
    """Where this variant differs from the contract."""
    input_shapes: dict[str, tuple[int | None, ...]] = {}
    """The shapes that this variant takes, for the inputs where it takes fewer than the contract allows."""
    output_shapes: dict[str, tuple[int | None, ...]] = {}
    """The shapes that its runtime reports, for the outputs where that knows more than the contract."""
    domain: Domain | None = None
    """None for graphdef, which answers whatever the source does, and in bundles that record no domain."""
    timing: Timing | None = None
    settings: RunSettings = RunSettings()
    needs: list[str] = []
    """What the file needs of its runtime, such as a version, or ops beyond the standard ones."""
    instructions: list[str] = []
    """What it needs of the processor: "bfloat16", "vnni" or both."""
    best_at: list[str] = []
    """Why `--precision auto` kept it."""


class Trial(Record):
    """One way to make a lower-precision variant, as it did on the samples that choose."""

    variant: str
    method: str
    milliseconds: float
    size_bytes: int
    error: float | None
    """The figure that the budget limits, for the worst output. None if the outputs were of no use."""
    bound: float | None
    """The error plus its uncertainty. This is what must be within the budget."""
    chosen: bool = False
    """Whether it went on to be judged."""


class Search(Record):
    """The search for lower-precision variants."""

    seed: int
    seconds: float
    finished: bool
    """False if the time limit cut it short."""
    budget: float
    measure: str
    """What the budget limits, such as "error" or "drop in accuracy"."""
    samples: dict[str, int]
    """How many were there to calibrate, choose and judge."""
    trials: list[Trial]
    not_tried: dict[str, str] = {}
    """The variants that could not be made here, with the reason."""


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
    search: Search | None = None
    warnings: list[str] = []

    @field_validator("format_version")
    @classmethod
    def _readable(cls, version: int) -> int:
        if version > WITHOUT_GRAPHDEF:
            raise UsageError(
                f"The bundle has format {version} and this Coldchain reads up to {WITHOUT_GRAPHDEF}. Upgrade it."
            )
        return version

    @property
    def exact(self) -> str:
        """The variant that TensorFlow runs, which answers whatever the source does."""
        return "savedmodel" if self.format_version == WITHOUT_GRAPHDEF else "graphdef"
