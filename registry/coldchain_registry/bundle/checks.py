"""checks.json: how each variant compared with the source."""

from typing import Literal

from coldchain_registry.bundle.digests import FileDigests
from coldchain_registry.bundle.documents import Document, Record

Verdict = Literal["pass", "approximate", "inconclusive", "fail"]
"""A lower-precision variant within its accuracy budget is approximate, and never a pass."""


class OutputCheck(Record):
    """How one output of one variant compared with the source, over all probes. Only floats have error figures."""

    verdict: Verdict
    reason: str = ""
    max_abs_error: float | None = None
    scaled_error: float | None = None
    """The largest error as a share of the output's scale, which is also the tolerance that would have passed."""
    tolerance: float | None = None
    cosine: float | None = None
    top1_agreement: float | None = None
    metric: str | None = None
    """With labels, what the accuracy budget was measured in."""
    metric_values: tuple[float, float] | None = None
    """The source's and the variant's."""
    supported: bool = True
    """False if the samples are too few to show that the accuracy budget also holds on others."""
    ties: int = 0
    """How many integers, strings or detections differed where the source's own scores tie."""
    failed_probe: int | None = None
    """The number of the smallest probe on which it failed."""


class VariantCheck(Record):
    verdict: Verdict
    outputs: dict[str, OutputCheck]
    declined_probes: int = 0
    """Made-up probes that it did not answer: those outside its domain, and edge probes on which its runtime raised."""
    files: FileDigests = {}
    """The bytes that were loaded and judged."""
    diagnosis: list[str] = []
    """For a failure: where the fault is, and how to see it again."""


class Checks(Document):
    file_name = "checks.json"

    verdict: Verdict
    probes: dict[str, int]
    """How many probes of each origin were run. A probe is one call, which may hold a batch."""
    dropped_probes: int = 0
    """Made-up probes that the source rejected in every form."""
    untaken_branches: list[str] = []
    """The branches that no probe took and the loops that none entered. The check says nothing of what is in them."""
    variants: dict[str, VariantCheck]
    before_graft: VariantCheck | None = None
    """For a grafted model, how the frozen graph alone compared with the source."""

    @property
    def files(self) -> FileDigests:
        return {name: digest for check in self.variants.values() for name, digest in check.files.items()}
