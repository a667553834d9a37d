"""What an audit reports."""

from typing import Literal

from pydantic import computed_field

from coldchain_registry.bundle import Record

Kind = Literal[
    "file", "signature", "record", "version", "source", "wrapper", "alias", "log", "replay", "leftover", "revocation",
    "deployment",
]  # fmt: skip


class Remark(Record):
    kind: Kind
    subject: str
    detail: str


class Finding(Remark):
    """Something is not as it was published."""


class Note(Remark):
    """Worth knowing, and no sign of tampering."""


class Audit(Record):
    models: list[str]
    bundles: int
    replayed: int = 0
    """How many variants were run on their probes."""
    heads: dict[str, str]
    """The head of each model's log. Kept somewhere else and given to a later audit, it shows truncation."""
    findings: list[Finding]
    notes: list[Note]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def ok(self) -> bool:
        return not self.findings
