"""checks.json: how each variant compared with the source."""

from typing import Literal

from coldchain_registry.bundle.documents import Document, Record
from coldchain_registry.digests import FileDigests

Verdict = Literal["pass", "approximate", "inconclusive", "fail"]
"""A lower-precision variant within its accuracy budget is approximate, and never a pass."""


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
