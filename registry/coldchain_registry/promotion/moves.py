"""Moving an alias: the request, its result, and the steps that a promotion and a rollback share."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Literal

from coldchain_registry.bundle import Record
from coldchain_registry.deploy.records import DeployResult
from coldchain_registry.errors import CheckFailed, PermissionDenied, UsageError, require_no_problems
from coldchain_registry.mlflow.entities import Version
from coldchain_registry.mlflow.model_uri import EXPORT_SUFFIX, ModelUri
from coldchain_registry.promotion.log import Log
from coldchain_registry.promotion.log_entry import Entry, GateResult, Holder, SourceVersion
from coldchain_registry.promotion.policy import STAGE_MARK, valid_alias
from coldchain_registry.publish.exports import ExportRecord
from coldchain_registry.publish.registry import Registry
from coldchain_registry.publish.stored_bundle import StoredBundle, copy_differences, verify_stored

MAX_TEXT_LENGTH = 10_000


class Superseded(CheckFailed):
    """Someone else changed the alias after this move was decided on."""


@dataclass(frozen=True)
class Move:
    """Who moves which alias, and why."""

    alias: str
    by: str
    reason: str = ""
    approved_by: str | None = None
    waivers: Mapping[str, str] = field(default_factory=dict)
    operation: str | None = None
    after: str | None = None
    """Go ahead only if this is still the digest of the alias's last entry."""
    source_aliases: Mapping[str, SourceVersion] = field(default_factory=dict)
    """Source aliases as they were when this move was decided on."""
    source: SourceVersion | None = None
    """Go ahead only if the export was signed as coming from this source version."""

    def __post_init__(self) -> None:
        try:
            valid_alias(self.alias)
        except ValueError as error:
            raise UsageError(f"{error}.") from error
        if not self.by.strip() or not (self.approved_by is None or self.approved_by.strip()):
            raise UsageError("A person's name cannot be blank.")
        require_text(self.by, self.reason, self.approved_by or "", self.operation or "", *self.waivers.values())


def require_text(*texts: str) -> None:
    for text in texts:
        if len(text) > MAX_TEXT_LENGTH or text != text.encode(errors="replace").decode():
            raise UsageError(f"A name or reason must be UTF-8 text of at most {MAX_TEXT_LENGTH:,} characters.")


class Promotion(Record):
    """What a promotion or a rollback did, or would do."""

    name: str
    alias: str
    version: int
    uri: str
    key: str
    outcome: Literal["moved", "unchanged", "allowed", "refused"]
    """`unchanged`: the log had it already, and at most MLflow was repaired. `allowed`: a dry run that passed."""
    previous_version: int | None
    gates: list[GateResult]
    entry: Entry | None = None
    deployments: list[DeployResult] = []
    """One for each destination in the alias's policy. One that failed does not undo the move."""

    @property
    def failed(self) -> list[GateResult]:
        return [result for result in self.gates if result.verdict == "fail"]

    def refusal(self) -> str:
        lines = [f"{result.gate}: {result.detail}" for result in self.failed]
        return "\n  ".join([f"{self.uri} may not become {self.alias}:", *lines])


def earlier_try(log: Log, move: Move, holder: Holder | None = None) -> Entry | None:
    """The entry that an earlier try of this operation made: a promotion of `holder`, or else a rollback."""
    entry = next((item for item in log.entries if move.operation and item.operation == move.operation), None)
    if entry is None:
        return None
    made = entry.holder.bundle if entry.action == "promote" else None
    if (entry.alias, made) != (move.alias, holder.bundle if holder else None):
        raise UsageError(f"The operation id {move.operation!r} was used for something else, in entry {entry.sequence}.")
    return entry


def verify_candidate(
    registry: Registry, record: ExportRecord, version: Version
) -> tuple[StoredBundle, list[GateResult]]:
    bundle = verify_stored(registry, record)
    problems = copy_differences(registry, version, record)
    require_no_problems(f"MLflow's copy of {version.uri} is not what was signed:", problems)
    return bundle, [
        GateResult(gate="signature", verdict="pass", detail=f"signed by the trusted key {bundle.signed_by[:16]}"),
        GateResult(gate="digests", verdict="pass", detail=f"all {len(record.files)} files are as signed"),
    ]


def as_holder(bundle: StoredBundle, number: int) -> Holder:
    source, record = bundle.manifest.source, bundle.record
    origin = SourceVersion(number=source.version, created_ms=source.created_ms or 0) if source.version else None
    return Holder(key=record.key, bundle=record.digest, version=number, source=source.uri, source_version=origin)


def next_entry(
    registry: Registry,
    log: Log,
    action: Literal["promote", "rollback"],
    move: Move,
    holder: Holder,
    gates: list[GateResult],
) -> Entry:
    if not registry.tracking.may_edit(log.name):  # an entry that MLflow cannot show would make readers refuse the alias
        raise PermissionDenied(f"Moving an alias of {log.name} needs the permission EDIT on that model in MLflow.")
    return Entry(
        name=log.name,
        sequence=log.next_slot,
        previous=log.digests.get(log.length),
        time=max([datetime.now(UTC), *(entry.time for entry in log.entries[-1:])]),  # whatever the writers' clocks say
        action=action,
        alias=move.alias,
        holder=holder,
        previous_holder=log.holder(move.alias),
        by=move.by,
        approved_by=move.approved_by,
        reason=move.reason,
        gates=gates,
        operation=move.operation,
        source_aliases={**_source_aliases(registry, log, move.alias), **move.source_aliases},
    )


def _source_aliases(registry: Registry, log: Log, alias: str) -> Mapping[str, SourceVersion]:
    """Where the source's aliases and stages are. For a user who may not see them, they are where they last were."""
    tracking, source = registry.tracking, log.name.removesuffix(EXPORT_SUFFIX)
    if (model := tracking.model(source)).hidden:
        return last.source_aliases if (last := log.latest().get(alias)) else {}
    versions = {name: tracking.resolve(ModelUri(source, number)) for name, number in model.aliases.items()}
    versions |= {
        STAGE_MARK + stage: tracking.resolve(ModelUri(source, number)) for stage, number in model.stages.items()
    }
    return {name: SourceVersion.of(version) for name, version in versions.items()}


def move_result(
    log: Log,
    move: Move,
    holder: Holder,
    outcome: Literal["moved", "unchanged", "allowed", "refused"],
    previous: Holder | None,
    gates: list[GateResult],
    entry: Entry | None = None,
) -> Promotion:
    return Promotion(
        name=log.name,
        alias=move.alias,
        version=holder.version,
        uri=str(ModelUri(log.name, holder.version)),
        key=holder.key,
        outcome=outcome,
        previous_version=previous.version if previous else None,
        gates=gates,
        entry=entry,
    )
