"""What is pending for one source model. Planning reads metadata and writes nothing, so a trigger can poll it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from enum import Enum, auto
from typing import Literal

from pydantic import ValidationError

from coldchain_registry.bundle import Record
from coldchain_registry.bundle.digests import json_digest
from coldchain_registry.errors import VerificationFailed, suggestion
from coldchain_registry.mlflow.entities import Model, Version
from coldchain_registry.mlflow.model_uri import EXPORT_SUFFIX, STAGES, ModelUri
from coldchain_registry.promotion.aliases import open_log, synced_length
from coldchain_registry.promotion.log import Log
from coldchain_registry.promotion.log_entry import SourceVersion
from coldchain_registry.promotion.policy import STAGE_MARK, Watch
from coldchain_registry.publish import exports
from coldchain_registry.publish.registry import Registry
from coldchain_registry.reconcile import status_tags
from coldchain_registry.reconcile.source_tags import versions_with_kept_tags, with_kept_tags
from coldchain_registry.reconcile.status_tags import ExportStatus, FollowStatus, export_status, follow_status
from coldchain_registry.store import Store, name_segment


class Step(Record):
    """A source alias has moved, and the alias that follows it has not yet."""

    model: str
    alias: str
    follow: str
    """The source alias, or a stage after `STAGE_MARK`."""
    key: str | None
    """The export to promote, or None if the holder already comes from that source version."""
    status: FollowStatus
    """The source version and what the decision depends on. Taking the step sets its state."""

    @property
    def followed(self) -> ModelUri:
        return _followed(self.model, self.follow)

    @property
    def id(self) -> str:
        """A digest of the export, the alias, its last log entry and the round, which identifies an approval request."""
        return json_digest([self.key, self.alias, self.status.after, self.status.round])[:20]


class Waiting(Record):
    """Something that is not pending, though it is not done."""

    subject: str
    state: Literal["refused", "failing", "awaiting", "rejected", "absent"]
    detail: str


class ExportState(Enum):
    """Where a source version that should have an export is."""

    NEW = auto()  # never tried with this build recipe
    EXPORTED = auto()
    LOST = auto()  # its tag says that it was exported, but an alias needs the export and the store lacks it
    RETRY_DUE = auto()  # it failed, and the wait is over or a retry was asked for
    BLOCKED = auto()  # it was refused, or it failed and the wait is not over


class FollowState(Enum):
    """Where an alias that follows a source alias is."""

    UP_TO_DATE = auto()  # the source alias has not moved since the last decision
    DUE = auto()  # the source alias moved, the gates changed or a retry was asked for
    AWAITING_APPROVAL = auto()
    BLOCKED = auto()  # a gate refused or a person rejected this version, and that still holds


@dataclass
class Plan:
    exports: list[Version] = field(default_factory=list)
    """Those that an alias waits for come first, then the others from the oldest."""
    steps: list[Step] = field(default_factory=list)
    approvals: list[Step] = field(default_factory=list)
    waiting: list[Waiting] = field(default_factory=list)
    bookkeeping: list[str] = field(default_factory=list)
    """Small jobs that any pass does, and that should not wait for the next scheduled one."""

    @property
    def pending(self) -> list[str]:
        promotions = [f"{step.model}{EXPORT_SUFFIX}@{step.alias} ({step.id})" for step in self.steps]
        return [*(version.uri for version in self.exports), *promotions, *self.bookkeeping]


def plan(registry: Registry, name: str, watch: Watch, *, retry: bool = False) -> Plan:
    """What is pending. With `retry`, so is what was refused or rejected, or is waiting out a failure."""
    result, policy = Plan(), watch.policy
    if not policy.watch and not policy.followers():
        return result
    exported = registry.tracking.model(name + EXPORT_SUFFIX)
    source = with_kept_tags(registry.tracking.model(name), exported)
    versions = versions_with_kept_tags(_sources(registry, name), exported)
    if not source.exists:
        hidden = ", or this user lacks the permission READ on it" if source.hidden else ""
        detail = f"MLflow has no such model yet{hidden}.{suggestion(name, registry.tracking.names())}"
        result.waiting.append(Waiting(subject=name, state="absent", detail=detail))
    needed = _plan_aliases(registry, result, name, source, versions, watch, retry) if policy.followers() else {}
    wanted = dict(needed)
    if policy.watch:
        start = _watch_start(registry.store, name)
        result.bookkeeping += [] if start else [f"begin to watch {name}"]
        wanted |= {version.number: version for version in _watched(versions, start or _newest(versions), watch)}
    for version in wanted.values():
        status = export_status(version)
        state = _export_state(status, watch, needed=version.number in needed, retry=retry)
        if state in (ExportState.NEW, ExportState.LOST, ExportState.RETRY_DUE):
            result.exports.append(version)
        elif state is ExportState.BLOCKED and status:
            when = f" It is tried again from {status.not_before:%Y-%m-%d %H:%M:%S} UTC." if status.not_before else ""
            detail = version.tags.get(status_tags.PROBLEM_TAG, "") + when
            result.waiting.append(Waiting(subject=version.uri, state=status.state, detail=detail))
    return result


def begin_watch(registry: Registry, name: str) -> None:
    """Record which version was the newest, so that every later one is exported however long the next pass is away."""
    if _watch_start(registry.store, name) is None:
        registry.store.claim(_watch_key(name), _newest(_sources(registry, name)).model_dump_json().encode())


def _plan_aliases(
    registry: Registry, result: Plan, name: str, source: Model, versions: Sequence[Version], watch: Watch, retry: bool
) -> dict[int, Version]:
    """Add to `result` what each following alias has to do. Returns the versions that must be exported first."""
    exported, log = open_log(registry, name + EXPORT_SUFFIX)
    if synced_length(exported) < log.length:
        result.bookkeeping.append(f"show entry {log.length} of {log.name}")
    needed = {}
    by_number = {version.number: version for version in versions}
    places = {**source.aliases, **{STAGE_MARK + stage: number for stage, number in source.stages.items()}}
    for alias, follow in watch.policy.followers():
        version = by_number.get(places.get(follow, 0))
        if source.exists and follow not in places:
            result.waiting.append(_unset(source, alias, _followed(name, follow)))
        if version is None:
            continue
        state, status = _follow_state(source, log, watch, alias, SourceVersion.of(version), retry)
        if state in (FollowState.BLOCKED, FollowState.AWAITING_APPROVAL):
            detail = version.tags.get(f"{status_tags.FOLLOW_TAG}.{alias}", "")
            result.waiting.append(Waiting(subject=f"models:/{log.name}@{alias}", state=status.state, detail=detail))
        if state in (FollowState.DUE, FollowState.AWAITING_APPROVAL):
            held = (holder := log.holder(alias)) and holder.source_version == status.source
            key = None if held else _export_key(registry.store, version, watch)
            if held or key:
                steps = result.steps if state is FollowState.DUE else result.approvals
                steps.append(Step(model=name, alias=alias, follow=follow, key=key, status=status))
            else:
                needed[version.number] = version
    return needed


def _followed(name: str, follow: str) -> ModelUri:
    stage = follow.removeprefix(STAGE_MARK)
    return ModelUri(name, alias=follow) if stage == follow else ModelUri(name, stage=stage)


def _unset(source: Model, alias: str, followed: ModelUri) -> Waiting:
    if followed.alias is None:
        detail = f"{alias} follows this stage, which has no version."
    elif (stage := followed.alias.capitalize()) in STAGES[:2]:
        detail = f'{alias} follows this alias, which is not set. For the stage, write follow_stage = "{stage}".'
    else:
        detail = f"{alias} follows this alias, which is not set.{suggestion(followed.alias, source.aliases)}"
    return Waiting(subject=str(followed), state="absent", detail=detail)


def _export_state(status: ExportStatus | None, watch: Watch, *, needed: bool, retry: bool) -> ExportState:
    if status is None or status.recipe != watch.build_text:
        return ExportState.NEW
    if status.state == "exported":
        return ExportState.LOST if needed else ExportState.EXPORTED
    due = retry or (status.not_before and status.not_before <= datetime.now(UTC))
    return ExportState.RETRY_DUE if due else ExportState.BLOCKED


def _follow_state(
    source: Model, log: Log, watch: Watch, alias: str, current: SourceVersion, retry: bool
) -> tuple[FollowState, FollowStatus]:
    """The state of `alias` when its source alias is at `current`, and the status that a step for it would carry."""
    gates, after, last = watch.policy.gates(alias), log.alias_head(alias), log.latest().get(alias)
    judged = gates.model_dump(exclude={"follow_stage", "stage"})
    conditions = json_digest([watch.build_text, judged, log.alias_head(gates.requires_alias or "")])[:16]
    fresh = FollowStatus(source=current, after=after, state="held", conditions=conditions)
    if (earlier := follow_status(source, alias, after)) is None:
        seen = last.source_aliases.get(gates.followed or "") if last else None
        return FollowState.UP_TO_DATE if seen == current else FollowState.DUE, fresh
    if earlier.source == current and earlier.state == "held":
        return FollowState.UP_TO_DATE, earlier
    if earlier.source != current or (retry and earlier.state != "awaiting"):
        return FollowState.DUE, fresh.model_copy(update={"round": earlier.round + 1})
    if earlier.state != "rejected" and earlier.conditions != conditions:
        return FollowState.DUE, fresh.model_copy(update={"round": earlier.round})
    return FollowState.AWAITING_APPROVAL if earlier.state == "awaiting" else FollowState.BLOCKED, earlier


def _export_key(store: Store, version: Version, watch: Watch) -> str | None:
    """The key of the version's export with this build recipe, if the store has it."""
    status = export_status(version)
    key = status.key if status and status.recipe == watch.build_text else None
    return key if key is not None and exports.read_record(store, key) else None


def _sources(registry: Registry, name: str) -> list[Version]:
    return [version for version in registry.tracking.versions(name) if exports.KEY_TAG not in version.tags]


def _watched(versions: Sequence[Version], start: SourceVersion, watch: Watch) -> list[Version]:
    """Every version since the start and a few before it. A new recipe rebuilds only the newest of those exported."""
    backfill = watch.policy.backfill
    old = sum((version.created_ms, version.number) <= (start.created_ms, start.number) for version in versions)
    window = versions[max(old - backfill, 0) :]
    newest = {version.number for version in window[-max(backfill, 1) :]}
    return [
        version
        for version in window
        if version.number in newest or (status := export_status(version)) is None or status.state != "exported"
    ]


def _newest(versions: Sequence[Version]) -> SourceVersion:
    return SourceVersion.of(versions[-1]) if versions else SourceVersion(number=0, created_ms=0)


def _watch_key(name: str) -> str:
    return f"watches/{name_segment(name)}.json"


def _watch_start(store: Store, name: str) -> SourceVersion | None:
    content = store.read(_watch_key(name))
    try:
        return None if content is None else SourceVersion.model_validate_json(content)
    except ValidationError as error:
        raise VerificationFailed(f"{store.url(_watch_key(name))} is damaged. Delete it to begin anew.") from error
