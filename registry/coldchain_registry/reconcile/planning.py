"""What is pending for one source model. Planning reads metadata and writes nothing, so a trigger can poll it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Literal

from pydantic import ValidationError

from coldchain_registry.bundle import Record
from coldchain_registry.bundle.digests import json_digest
from coldchain_registry.errors import VerificationFailed, suggestion
from coldchain_registry.mlflow.entities import Model, Version
from coldchain_registry.mlflow.model_uri import EXPORT_SUFFIX
from coldchain_registry.promotion.aliases import open_log, shown_length
from coldchain_registry.promotion.log import Log
from coldchain_registry.promotion.log_entry import SourceVersion
from coldchain_registry.promotion.policy import Watch
from coldchain_registry.publish import exports
from coldchain_registry.publish.registry import Registry
from coldchain_registry.reconcile.status_tags import FOLLOW_TAG, PROBLEM_TAG, FollowMark, export_mark, follow_mark
from coldchain_registry.store import Store, name_segment


class Step(Record):
    """A source alias has moved, and the alias that follows it has not yet."""

    model: str
    alias: str
    follow: str
    key: str | None
    """The export to promote, or None if the holder already comes from that source version."""
    mark: FollowMark
    """Which source version, and on what the decision rests. Its state is settled by acting."""

    @property
    def id(self) -> str:
        """The same for as long as the question is the same: this export, for this alias, after this entry."""
        return json_digest([self.key, self.alias, self.mark.after, self.mark.round])[:20]


class Waiting(Record):
    """Something that is not pending, though it is not done."""

    subject: str
    state: Literal["refused", "failing", "awaiting", "rejected", "absent"]
    detail: str


@dataclass
class Plan:
    exports: list[Version] = field(default_factory=list)
    """Those that an alias waits for come first, then the others from the oldest."""
    steps: list[Step] = field(default_factory=list)
    approvals: list[Step] = field(default_factory=list)
    waiting: list[Waiting] = field(default_factory=list)
    chores: list[str] = field(default_factory=list)
    """Bookkeeping that any pass does, and that should not wait for the next sweep."""

    @property
    def pending(self) -> list[str]:
        promotions = [f"{step.model}{EXPORT_SUFFIX}@{step.alias} ({step.id})" for step in self.steps]
        return [*(version.uri for version in self.exports), *promotions, *self.chores]


def plan(registry: Registry, name: str, watch: Watch, *, retry: bool = False) -> Plan:
    """With `retry`, what was refused or rejected, or is waiting out a failure, is pending again."""
    result, policy = Plan(), watch.policy
    if not policy.watch and not policy.followers():
        return result
    source = registry.tracking.model(name)
    versions = _sources(registry, name)
    wanted: dict[int, Version] = {}
    if not source.exists:
        detail = f"MLflow has no such model yet.{suggestion(name, registry.tracking.names())}"
        result.waiting.append(Waiting(subject=name, state="absent", detail=detail))
    if policy.followers():
        shown, log = open_log(registry, name + EXPORT_SUFFIX)
        if shown_length(shown) < log.length:
            result.chores.append(f"show entry {log.length} of {log.name}")
        by_number = {version.number: version for version in versions}
        for alias, follow in policy.followers():
            version = by_number.get(source.aliases.get(follow, 0))
            if source.exists and follow not in source.aliases:
                detail = f"{alias} follows this alias, which is not set.{suggestion(follow, source.aliases)}"
                result.waiting.append(Waiting(subject=f"models:/{name}@{follow}", state="absent", detail=detail))
            if version and _follow(registry, result, source, log, watch, alias, follow, version, retry):
                wanted[version.number] = version
    needed = set(wanted)
    if policy.watch:
        start = _watch_start(registry.store, name)
        result.chores += [] if start else [f"begin to watch {name}"]
        wanted |= {version.number: version for version in _watched(versions, start or _newest(versions), watch)}
    for version in wanted.values():
        mark = export_mark(version)
        if mark is None or mark.recipe != watch.build_text:
            result.exports.append(version)
        elif mark.state == "exported":
            result.exports += [version] if version.number in needed else []  # the store does not have it
        elif retry or (mark.not_before and mark.not_before <= datetime.now(UTC)):
            result.exports.append(version)
        else:
            when = f" It is tried again from {mark.not_before:%Y-%m-%d %H:%M:%S} UTC." if mark.not_before else ""
            detail = version.tags.get(PROBLEM_TAG, "") + when
            result.waiting.append(Waiting(subject=version.uri, state=mark.state, detail=detail))
    return result


def begin_watch(registry: Registry, name: str) -> None:
    """Record which version was the newest, so that every later one is exported however long the next pass is away."""
    if _watch_start(registry.store, name) is None:
        registry.store.claim(_watch_key(name), _newest(_sources(registry, name)).model_dump_json().encode())


def _follow(
    registry: Registry,
    result: Plan,
    source: Model,
    log: Log,
    watch: Watch,
    alias: str,
    follow: str,
    version: Version,
    retry: bool,
) -> bool:
    """Add what one alias has to do. Returns whether it needs `version` exported first."""
    current, gates, after = SourceVersion.of(version), watch.policy.gates(alias), log.alias_head(alias)
    last, earlier = log.latest().get(alias), follow_mark(source, alias, after)
    seen = earlier.source if earlier else last.source_aliases.get(follow) if last else None
    if seen == current and (earlier is None or earlier.state == "held"):
        return False
    conditions = json_digest([watch.build_text, gates.model_dump(), log.alias_head(gates.requires_alias or "")])[:16]
    mark = FollowMark(source=current, after=after, state="held", conditions=conditions)
    steps = result.steps
    if earlier:
        again = seen != current or (retry and earlier.state != "awaiting")
        settled = not again and (earlier.state == "rejected" or earlier.conditions == conditions)
        mark = earlier if settled else mark.model_copy(update={"round": earlier.round + again})
        if settled and earlier.state != "held":
            detail = version.tags.get(f"{FOLLOW_TAG}.{alias}", "")
            result.waiting.append(Waiting(subject=f"models:/{log.name}@{alias}", state=earlier.state, detail=detail))
            if earlier.state != "awaiting":
                return False
            steps = result.approvals
    key = None
    if last is None or last.holder.source_version != current:
        export = export_mark(version)
        key = export.key if export and export.recipe == watch.build_text else None
        if key is None or exports.read_record(registry.store, key) is None:
            return True
    steps.append(Step(model=version.name, alias=alias, follow=follow, key=key, mark=mark))
    return False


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
        if version.number in newest or (mark := export_mark(version)) is None or mark.state != "exported"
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
