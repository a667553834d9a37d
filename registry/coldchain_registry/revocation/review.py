"""Auditing what a key has signed, and sorting it into what stays good and what is left out."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import Literal

from coldchain_registry.bundle import PROVENANCE_FILE, Record
from coldchain_registry.bundle.digests import differences
from coldchain_registry.errors import UsageError, VerificationFailed
from coldchain_registry.promotion.log import HEAD_FORM, Log, examine_log, log_prefix, logged_names, slot_of
from coldchain_registry.promotion.log_entry import Entry, claims_of
from coldchain_registry.publish import exports
from coldchain_registry.publish.exports import ExportRecord
from coldchain_registry.publish.provenance import read_invocation
from coldchain_registry.publish.registry import Registry
from coldchain_registry.publish.stored_bundle import read_file, read_signed, stored_digests
from coldchain_registry.revocation.key_use import STATEMENTS, signed_objects, signer_of, statement_at
from coldchain_registry.signing.trust import Trust


class SignedItem(Record):
    """A bundle, log entry or statement that names the key, or a file that jams a log."""

    kind: Literal["bundle", "entry", "statement"]
    subject: str
    stored: datetime
    detail: str
    left_out: str | None = None
    """Why it does not stay good."""


@dataclass
class Review:
    items: list[SignedItem] = field(default_factory=list)
    heads: dict[str, str] = field(default_factory=dict)
    bundles: list[str] = field(default_factory=list)
    statements: list[str] = field(default_factory=list)
    void: dict[str, str] = field(default_factory=dict)
    models: set[str] = field(default_factory=set)
    """Those whose log loses an entry."""
    problems: list[str] = field(default_factory=list)
    """Damage that a statement does not mend."""


def review_key(
    registry: Registry, key: str, pem: bytes | None, since: datetime | None, heads: Mapping[str, str]
) -> Review:
    """Review the work of `key`. Without `pem` none of it stays good, and nothing does that was left out before."""
    trust = Trust(registry.trusted | ({key: pem} if pem else {}), registry.trusted.revoked)
    return _Reviewer(replace(registry, trusted=trust), key, since, heads).run()


class _Reviewer:
    def __init__(self, registry: Registry, key: str, since: datetime | None, heads: Mapping[str, str]) -> None:
        self.registry, self.store, self.trust = registry, registry.store, registry.trusted
        self.key, self.since, self.heads, self.review = key, since, heads, Review()
        self.objects = {item.key: item for item in signed_objects(self.store)}
        names = sorted(logged_names(self.store) | set(heads))
        self.logs = {name: examine_log(self.store, self.trust, name, suspect=key)[0] for name in names}
        self.promoted: set[str] = set()
        # Where no head says how far things are good, the newest head says until when.
        kept = [self._stored_time(name, head) + timedelta(microseconds=1) for name, head in heads.items()]
        self.cutoff = since or max(kept, default=None)

    def run(self) -> Review:
        folders: dict[str, dict[int, str]] = {}
        for key in self.objects:
            if key.startswith("log/") and (slot := slot_of(key.rpartition("/")[2])) is not None:
                folders.setdefault(key.rpartition("/")[0], {})[slot] = key
        logs = {log_prefix(name): log for name, log in self.logs.items()}
        for folder, slots in sorted(folders.items()):
            self._log(logs.get(folder) or Log(self.store, self.trust, folder), slots)
        for key, item in self.objects.items():
            kind, _, name = key.partition("/")
            if kind != "log" and signer_of(self.store, item) == self.key:
                if kind == STATEMENTS:
                    self._statement(key)
                elif record := exports.read_record(self.store, name):
                    self._bundle(key, record)
        return self.review

    def _stored_time(self, name: str, head: str) -> datetime:
        log, match = self.logs[name], HEAD_FORM.fullmatch(head)
        if not match:
            raise UsageError(f"{name}={head} is not the head of a log, as an audit printed it.")
        if not log.holds(head) or (item := self.objects.get(log.key(int(match["sequence"])))) is None:
            raise VerificationFailed(
                f"The log of {name} does not hold the head that was kept, {head}: it was cut short or rewritten. "
                "Nothing was revoked."
            )
        return item.modified

    def _doubt(self, key: str, claimed: datetime | None, cutoff: datetime | None) -> str | None:
        """A signer chooses the time that it signs, so the store's time counts too."""
        stored = self.objects[key].modified
        if cutoff is None or max(stored, claimed or stored) < cutoff:
            return None
        return "it is from the time in doubt" if self.since else "it is later than the kept head"

    def _distrust(self) -> str | None:
        if self.key in self.trust.revoked:
            return "an earlier statement does not keep it"
        return None if self.key in self.trust else "its key was never trusted"

    def _log(self, log: Log, slots: Mapping[int, str]) -> None:
        """Keep the key's entries up to the first in doubt, and void the rest with what jams the log's end."""
        ordered = sorted(slots.items())
        contents = [content or b"" for content in self.store.read_all([key for _, key in ordered])]
        entries, doubt = {entry.sequence: entry for entry in log.entries}, None
        signers = [claims_of(content).signer for content in contents]
        end = max(
            (slot for (slot, _), by in zip(ordered, signers, strict=True) if by != self.key and slot in entries),
            default=0,
        )
        for (slot, key), content, signer in zip(ordered, contents, signers, strict=True):
            entry = entries.get(slot)
            if signer == self.key:
                why = self._entry_doubt(log, key, entry) or (doubt and "it follows an entry that is left out")
                doubt = doubt or (why if slot not in log.void else None)
                self._require_no_successor(log, slot, content)
            elif not entry and not 0 < slot <= end and (signer is None or signer in self.trust):
                why = "it is no valid entry, and jams the log"
            else:
                continue
            detail = f"{entry.action} of version {entry.holder.version} to {entry.alias} by {entry.by}" if entry else ""
            self._add("entry", f"entry {slot} of {log.name}", key, detail, why)
            if why:
                self.review.void[key] = hashlib.sha256(content).hexdigest()
                self.review.models |= {log.name} & self.logs.keys()
            elif entry:
                self.review.heads[log.name] = f"{slot}:{log.digests[slot]}"
                self.promoted.add(entry.holder.bundle)

    def _entry_doubt(self, log: Log, key: str, entry: Entry | None) -> str | None:
        if entry is None:
            return self._distrust() or "it does not verify"
        if entry.sequence > log.intact:
            return "the log is damaged before it"
        if head := self.heads.get(log.name):
            beyond = entry.sequence > int(head.partition(":")[0])
            return "it is later than the kept head" if beyond else self._doubt(key, entry.time, self.since)
        return self._doubt(key, entry.time, self.cutoff)

    def _require_no_successor(self, log: Log, slot: int, content: bytes) -> None:
        """Refuse to void for good the work of a key that may only have been taken out of the folder too early."""
        if self.key in self.trust or self.key in self.trust.revoked:
            return
        if any(entry.previous == claims_of(content).digest for entry in log.entries if entry.sequence == slot + 1):
            raise UsageError(
                f"Key {self.key[:16]} is not trusted here, but the writer of entry {slot + 1} of {log.name} trusted it."
                "\n  Put its public key in the trusted_keys folder, revoke it with --since or --head, and take it out."
            )

    def _bundle(self, key: str, record: ExportRecord) -> None:
        why: str | None
        subject, detail = f"export {record.key[:16]} of {record.name}", ""
        try:
            detail = f"from {read_signed(self.registry, record).manifest.source.uri}"
            built = read_invocation(read_file(self.store, record, PROVENANCE_FILE))
        except (VerificationFailed, ValueError, KeyError, TypeError):  # a thief can sign malformed documents
            why = self._distrust() or "it does not verify"
        else:  # an entry that stays good names its bundle by digest, whenever the store received that
            why = None if record.digest in self.promoted else self._doubt(key, built.started, self.cutoff)
        self._add("bundle", subject, key, detail, why)
        if why:
            self.review.void[key] = record.digest
        else:
            self.review.bundles.append(record.digest)
            damage = differences(record.files, stored_digests(self.store, record.prefix))
            self.review.problems += [f"{subject}: {line}" for line in damage]

    def _statement(self, key: str) -> None:
        if (signed := statement_at(self.store, key)) is None:
            return
        statement = signed.statement
        if all(signed.id != item.id for item in self.trust.statements):
            why: str | None = "it does not count"
        elif not all(name in self.logs and self.logs[name].holds(head) for name, head in statement.heads.items()):
            why = "it names a head that its log does not hold"
        else:
            why = self._doubt(key, statement.time, self.cutoff)
        self._add("statement", f"revocation of key {statement.revoked[:16]}", key, statement.reason, why)
        if why:
            self.review.void[key] = signed.digest
        else:
            self.review.statements.append(signed.id)

    def _add(
        self, kind: Literal["bundle", "entry", "statement"], subject: str, key: str, detail: str, why: str | None
    ) -> None:
        stored = self.objects[key].modified
        self.review.items.append(SignedItem(kind=kind, subject=subject, stored=stored, detail=detail, left_out=why))
