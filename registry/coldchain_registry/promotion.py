"""Promote and roll back: verify, decide, take the log's next slot, then make MLflow show it."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Literal

from coldchain_registry import exports
from coldchain_registry.aliases import (
    holder_record,
    open_log,
    require_exported,
    show_log,
    shown_length,
    standing_version,
)
from coldchain_registry.bundle import Record
from coldchain_registry.errors import CheckFailed, UsageError, VerificationFailed, suggestion
from coldchain_registry.exports import ExportRecord
from coldchain_registry.gates import require_waivable, run_gates
from coldchain_registry.keys import SigningKey
from coldchain_registry.log_entry import Entry, GateResult, Holder, SourceVersion
from coldchain_registry.model_uri import EXPORT_SUFFIX, ModelUri
from coldchain_registry.policy import AliasPolicy, valid_alias
from coldchain_registry.promotion_log import Log
from coldchain_registry.registry import Registry
from coldchain_registry.stored_bundle import StoredBundle, copy_differences, verify_stored

if TYPE_CHECKING:
    from coldchain_registry.tracking import Version

logger = logging.getLogger(__name__)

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
    """Source aliases as they stood when this move was decided on."""
    source: SourceVersion | None = None
    """Go ahead only if the export was signed as coming from this source version."""

    def __post_init__(self) -> None:
        try:
            valid_alias(self.alias)
        except ValueError as error:
            raise UsageError(f"{error}.") from error
        if not self.by.strip() or not (self.approved_by is None or self.approved_by.strip()):
            raise UsageError("A person's name cannot be blank.")
        for text in (self.by, self.reason, self.approved_by or "", self.operation or "", *self.waivers.values()):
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

    @property
    def failed(self) -> list[GateResult]:
        return [result for result in self.gates if result.verdict == "fail"]

    def refusal(self) -> str:
        lines = [f"{result.gate}: {result.detail}" for result in self.failed]
        return "\n  ".join([f"{self.uri} may not become {self.alias}:", *lines])


class GatesFailed(CheckFailed):
    """A promotion was refused. `promotion` has every gate's verdict."""

    def __init__(self, promotion: Promotion) -> None:
        super().__init__(promotion.refusal())
        self.promotion = promotion

    def details(self) -> dict[str, object]:
        return self.promotion.model_dump(mode="json")


def promote(
    registry: Registry, version: "Version", move: Move, policy: AliasPolicy, signer: SigningKey | None
) -> Promotion:
    """Give `version` the alias if it passes the gates. With no signer this is a dry run."""
    require_waivable(move.waivers, policy)
    record = exports.version_record(registry.store, version)
    _, log = open_log(registry, record.name)
    bundle, verified = _verify(registry, record, version)
    holder = _holder(bundle, version.number)
    if move.source not in (None, holder.source_version):
        raise VerificationFailed(f"{version.uri} comes from {holder.source}, not from the version that is followed.")
    holder = holder.model_copy(update={"version": standing_version(registry, record.name, holder)})
    while True:  # a round is lost only to a racer that got its own entry in
        last = log.latest().get(move.alias)
        if done := _done(log, move, holder) or (last if last and last.holder.bundle == holder.bundle else None):
            if signer:
                show_log(registry, log, [move.alias])
            return _result(log, move, holder, "unchanged", done.previous_holder, done.gates, done)
        if move.after is not None and move.after != log.alias_head(move.alias):
            raise Superseded(f"{ModelUri(log.name, alias=move.alias)} has changed since this promotion was planned.")
        gates = verified + run_gates(registry, log, move.alias, bundle, policy, move.approved_by, move.waivers)
        previous = last.holder if last else None
        if any(result.verdict == "fail" for result in gates):
            return _result(log, move, holder, "refused", previous, gates)
        if signer is None:
            return _result(log, move, holder, "allowed", previous, gates)
        if log.append(entry := _entry(registry, log, "promote", move, holder, gates), signer):
            show_log(registry, log, [move.alias])
            if last and (dropped := {item.gate for item in last.gates} - {item.gate for item in gates}):
                logger.warning("These settings lack gates that %s had before: %s.", move.alias, ", ".join(dropped))
            return _result(log, move, holder, "moved", previous, gates, entry)
        log.refresh()


def roll_back(registry: Registry, name: str, move: Move, signer: SigningKey) -> Promotion:
    """Give the alias back to the holder before the current one."""
    model, log = open_log(registry, name)
    if (last := log.latest().get(move.alias)) is None:
        require_exported(registry, name)
        raise UsageError(
            f"Nothing was ever promoted to {move.alias!r} of {name}.{suggestion(move.alias, log.latest())}"
        )
    if done := _done(log, move):
        return _finish(registry, log, move, done)
    if last.action == "rollback" and move.operation is None:  # this may be the retry of one that was cut short
        shown = model.aliases.get(move.alias) == standing_version(registry, name, last.holder)
        if not shown or shown_length(model) < last.sequence:
            return _finish(registry, log, move, last)
    *earlier, current = log.succession(move.alias)
    if not earlier:
        raise UsageError(f"{move.alias} of {name} has no holder before version {current.version} to go back to.")
    record = holder_record(registry.store, earlier[-1])
    version = registry.tracking.resolve(ModelUri(name, standing_version(registry, name, earlier[-1])))
    bundle, gates = _verify(registry, record, version)
    holder = _holder(bundle, version.number)
    while not log.append(entry := _entry(registry, log, "rollback", move, holder, gates), signer):
        log.refresh()
        if (newest := log.latest()[move.alias]) != last:
            # Two people who undo one bad release at once mean one step back, not two.
            if newest.action == "rollback" and newest.holder.bundle == holder.bundle:
                return _finish(registry, log, move, newest)
            raise Superseded(
                f"{newest.by} gave {move.alias} of {name} to version {newest.holder.version} just now, "
                "so nothing was rolled back. Look at `coldchain history` before trying again."
            )
    show_log(registry, log, [move.alias])
    return _result(log, move, holder, "moved", current, gates, entry)


def _done(log: Log, move: Move, holder: Holder | None = None) -> Entry | None:
    """The entry that an earlier try of this operation made: a promotion of `holder`, or else a rollback."""
    if (entry := log.entry_of(move.operation)) is None:
        return None
    made = entry.holder.bundle if entry.action == "promote" else None
    if (entry.alias, made) != (move.alias, holder.bundle if holder else None):
        raise UsageError(f"The operation id {move.operation!r} was used for something else, in entry {entry.sequence}.")
    return entry


def _finish(registry: Registry, log: Log, move: Move, entry: Entry) -> Promotion:
    show_log(registry, log, [move.alias])
    holder = entry.holder.model_copy(update={"version": standing_version(registry, log.name, entry.holder)})
    return _result(log, move, holder, "unchanged", entry.previous_holder, entry.gates, entry)


def _verify(registry: Registry, record: ExportRecord, version: "Version") -> tuple[StoredBundle, list[GateResult]]:
    bundle = verify_stored(registry, record)
    if problems := copy_differences(registry, version, record):
        raise VerificationFailed("\n  ".join([f"MLflow's copy of {version.uri} is not what was signed:", *problems]))
    return bundle, [
        GateResult(gate="signature", verdict="pass", detail=f"signed by the trusted key {bundle.signed_by[:16]}"),
        GateResult(gate="digests", verdict="pass", detail=f"all {len(record.files)} files are as signed"),
    ]


def _holder(bundle: StoredBundle, number: int) -> Holder:
    source, record = bundle.manifest.source, bundle.record
    origin = SourceVersion(number=source.version, created_ms=source.created_ms or 0) if source.version else None
    return Holder(key=record.key, bundle=record.digest, version=number, source=source.uri, source_version=origin)


def _entry(
    registry: Registry,
    log: Log,
    action: Literal["promote", "rollback"],
    move: Move,
    holder: Holder,
    gates: list[GateResult],
) -> Entry:
    source = log.name.removesuffix(EXPORT_SUFFIX)
    source_aliases = {
        alias: SourceVersion.of(registry.tracking.resolve(ModelUri(source, number)))
        for alias, number in registry.tracking.model(source).aliases.items()
    }
    return Entry(
        name=log.name,
        sequence=log.length + 1,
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
        source_aliases={**source_aliases, **move.source_aliases},
    )


def _result(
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
