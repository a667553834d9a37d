"""A model's promotion log: signed entries, each naming the digest of the one before, each in a slot of its own."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime

from coldchain_registry.errors import UsageError, VerificationFailed, require_no_problems
from coldchain_registry.promotion.log_entry import Entry, Holder, claims_of, seal, unseal
from coldchain_registry.signing.keys import Signer
from coldchain_registry.signing.trust import Trust
from coldchain_registry.store import Store, name_segment

HEAD_FORM = re.compile(r"(?P<sequence>[1-9][0-9]{0,7}):(?P<digest>[0-9a-f]{64})")


def log_prefix(name: str) -> str:
    return f"log/{name_segment(name)}"


def slot_of(file_name: str) -> int | None:
    match = re.fullmatch(r"([0-9]{8})\.json", file_name)
    return int(match[1]) if match else None


@dataclass(frozen=True)
class VoidEntry:
    """A file that takes up a slot and counts for nothing, because of a revocation."""

    digest: str | None
    reviewed: bool
    """Whether a statement lists it. If none does, it was written after its key was revoked."""


@dataclass
class Log:
    """The entries that verified, in order, and what is wrong with the rest."""

    store: Store
    trusted: Trust
    name: str
    entries: list[Entry] = field(default_factory=list)
    digests: dict[int, str] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    void: dict[int, VoidEntry] = field(default_factory=dict)
    intact: int = 0
    """The number of the last entry before any problem."""
    suspect: str | None = None
    """A key under review, whose entries must not stop the reading even by claiming a newer format."""
    _links: set[str | None] | None = field(default_factory=lambda: set[str | None]([None]))
    """What the next entry may name as its predecessor. None after a problem, when there is nothing to compare."""

    @property
    def length(self) -> int:
        return self.entries[-1].sequence if self.entries else 0

    @property
    def next_slot(self) -> int:
        slot = self.length + 1
        while slot in self.void:
            slot += 1
        return slot

    @property
    def head(self) -> str | None:
        """`SEQUENCE:DIGEST` of the last entry, which vouches for every one before it."""
        return f"{self.length}:{self.digests[self.length]}" if self.entries else None

    def holds(self, head: str, *, or_unreviewed: bool = False) -> bool:
        """Whether `head` was once this log's head. `or_unreviewed` admits an entry made after its key's revocation."""
        if (match := HEAD_FORM.fullmatch(head)) is None:
            return False
        if void := self.void.get(int(match["sequence"])):
            return void.digest == match["digest"] and (void.reviewed or or_unreviewed)
        return self.digests.get(int(match["sequence"])) == match["digest"]

    def latest(self, at: datetime | None = None) -> dict[str, Entry]:
        """Each alias's last entry, now or at some time."""
        return {entry.alias: entry for entry in self.entries if at is None or entry.time <= at}

    def holder(self, alias: str) -> Holder | None:
        entry = self.latest().get(alias)
        return entry.holder if entry else None

    def alias_head(self, alias: str) -> str:
        """The digest of an alias's last entry, or an empty string."""
        entry = self.latest().get(alias)
        return self.digests[entry.sequence] if entry else ""

    def succession(self, alias: str) -> list[Holder]:
        """The holders that rollbacks lead back through, the current one last."""
        holders: list[Holder] = []
        for entry in self.entries:
            if entry.alias != alias:
                continue
            # The entry that a rollback undid may be void, and so may one between two promotions of one holder.
            last_two = [holder.bundle for holder in holders[-2:]]
            if entry.action == "rollback" and last_two[:-1] == [entry.holder.bundle]:
                holders.pop()
            elif last_two[-1:] != [entry.holder.bundle]:
                holders.append(entry.holder)
        return holders

    def append(self, entry: Entry, signer: Signer) -> bool:
        """Try for the next slot. Win or lose, the log then holds that slot's entry."""
        ours = seal(entry, signer)
        stored = self.store.claim(self.key(entry.sequence), ours)
        self._take(entry.sequence, stored)
        self.require_valid()
        return stored == ours

    def refresh(self) -> None:
        """Read what others have appended."""
        while (content := self.store.read(self.key(self.next_slot))) is not None:
            self._take(self.next_slot, content)
            self.require_valid()

    def require_valid(self) -> None:
        require_no_problems(f"The promotion log of {self.name} cannot be trusted:", self.problems)

    def key(self, sequence: int) -> str:
        return f"{log_prefix(self.name)}/{sequence:08}.json"

    def _take(self, sequence: int, content: bytes) -> None:
        if self._take_revoked(sequence, content):
            return
        try:
            entry, digest = self._verified(sequence, content)
        except VerificationFailed as error:
            if self._is_reviewed(sequence, content):
                self.void[sequence] = VoidEntry(None, reviewed=True)
            else:
                self.problems.append(f"Entry {sequence} {error}.")
                self._links = None
            return
        if self._links is not None and entry.previous not in self._links:
            self.problems.append(f"Entry {sequence} does not follow entry {sequence - 1}: one of them was replaced.")
        self.entries.append(entry)
        self.digests[sequence], self._links = digest, {digest}
        self.intact = self.intact if self.problems else sequence

    def _is_revoked(self, sequence: int, content: bytes) -> bool:
        """Whether a file names a revoked key, and comes after that key's last good entry."""
        revoked = self.trusted.revoked.get(claims_of(content).signer or "") if self.trusted.revoked else None
        return revoked is not None and not 0 < sequence <= revoked.last_entry(self.name)

    def _is_reviewed(self, sequence: int, content: bytes) -> bool:
        return bool(self.trusted.revoked) and self.trusted.left_out(
            self.key(sequence), hashlib.sha256(content).hexdigest()
        )

    def _take_revoked(self, sequence: int, content: bytes) -> bool:
        if not self._is_revoked(sequence, content):
            return False
        claims, reviewed = claims_of(content), self._is_reviewed(sequence, content)
        self.void[sequence] = VoidEntry(claims.digest, reviewed)
        # A trusted writer may have followed it before the revocation. Without the review, anyone could drop a good
        # entry from the middle of a log by giving it the revoked key's name.
        if reviewed and self._links is not None and claims.previous in self._links:
            self._links.add(claims.digest)
        return True

    def _verified(self, sequence: int, content: bytes) -> tuple[Entry, str]:
        kept = {key: item.public_pem for key, item in self.trusted.revoked.items() if item.public_pem}
        try:
            entry, digest = unseal(content, self.trusted | kept)
        except UsageError as error:
            if self.suspect is None or claims_of(content).signer != self.suspect:
                raise
            raise VerificationFailed("has an unknown format") from error
        if (entry.name, entry.sequence) != (self.name, sequence) or not sequence:
            raise VerificationFailed(f"is out of place: it is entry {entry.sequence} of {entry.name}")
        return entry, digest

    def _take_listed(self, sequences: Sequence[int]) -> None:
        contents = self.store.read_all([self.key(sequence) for sequence in sequences])
        expected = 1
        for sequence, listed in zip(sequences, contents, strict=True):
            content = listed or b""
            # A listing made while others append can skip a slot.
            while expected < sequence and (skipped := self.store.read(self.key(expected))) is not None:
                self._take(expected, skipped)
                expected += 1
            if expected < sequence and self._is_stray(sequence, content):
                self._take(sequence, content)
                continue
            if expected < sequence:
                gone = (
                    f"Entry {expected} was" if expected == sequence - 1 else f"Entries {expected}-{sequence - 1} were"
                )
                self.problems.append(f"{gone} removed.")
                self._links = None
            self._take(sequence, content)
            expected = sequence + 1

    def _is_stray(self, sequence: int, content: bytes) -> bool:
        """Whether a file is void, and so no sign that the empty slots before it were ever filled."""
        return self._is_revoked(sequence, content) or self._is_reviewed(sequence, content)

    def _check_kept_heads(self) -> None:
        """A revoked key can sign another history of the same length, so its entries must lead to the head on record."""
        for key, revoked in self.trusted.revoked.items():
            for head in sorted({item.heads[self.name] for item in revoked.statements if self.name in item.heads}):
                if not self.holds(head):
                    self.problems.append(
                        f"It lacks entry {head[:24]}, which the revocation of key {key[:16]} keeps: "
                        "it was cut short or rewritten."
                    )
                    self.intact = 0 if key == self.suspect else self.intact


def examine_log(store: Store, trusted: Trust, name: str, suspect: str | None = None) -> tuple[Log, list[str]]:
    """Read a whole log, whatever is wrong with it. Also returns the keys of files that are no entries."""
    log, sequences, strays = Log(store, trusted, name, suspect=suspect), [], []
    for item in store.list(log_prefix(name)):
        if (slot := slot_of(item.key.removeprefix(f"{log_prefix(name)}/"))) is not None:
            sequences.append(slot)
        else:
            strays.append(item.key)
    log._take_listed(sorted(sequences, key=lambda slot: (slot == 0, slot)))  # a file in slot 0 precedes no entry
    log._check_kept_heads()
    return log, strays


def read_log(store: Store, trusted: Trust, name: str) -> Log:
    log, _ = examine_log(store, trusted, name)
    log.require_valid()
    return log


def resume_log(store: Store, trusted: Trust, name: str, known: Mapping[int, str]) -> Log:
    """Some entries that were verified before, given by number and digest, and all that follow the last of them."""
    log = Log(store, trusted, name)
    for sequence, digest in sorted(known.items()):
        log._links = None
        log._take(sequence, store.read(log.key(sequence)) or b"")
        if log.digests.get(sequence) != digest:
            raise VerificationFailed(f"The promotion log of {name} no longer has entry {sequence} as it was.")
    log.refresh()
    return log


def logged_names(store: Store) -> set[str]:
    """The models that have a log. An entry says whose it is, and its folder's name confirms that."""
    folders: dict[str, list[str]] = {}
    for item in store.list("log"):
        folders.setdefault(item.key.rpartition("/")[0], []).append(item.key)
    names = set()
    for folder, keys in folders.items():
        for key in keys:
            with suppress(ValueError, KeyError, TypeError, RecursionError, VerificationFailed):
                if log_prefix(name := json.loads(store.read(key) or b"")["entry"]["name"]) == folder:
                    names.add(name)
                    break
    return names
