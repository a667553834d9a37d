"""A model's promotion log: signed entries, each naming the digest of the one before, each in a slot of its own."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime

from coldchain_registry.errors import VerificationFailed, require_no_problems
from coldchain_registry.promotion.log_entry import Entry, Holder, seal, unseal
from coldchain_registry.signing.keys import Signer, TrustedKeys
from coldchain_registry.store import Store, name_segment

HEAD_FORM = re.compile(r"(?P<sequence>[1-9][0-9]{0,7}):(?P<digest>[0-9a-f]{64})")


def log_prefix(name: str) -> str:
    return f"log/{name_segment(name)}"


@dataclass
class Log:
    """The entries that verified, in order, and what is wrong with the rest."""

    store: Store
    trusted: TrustedKeys
    name: str
    entries: list[Entry] = field(default_factory=list)
    digests: dict[int, str] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)

    @property
    def length(self) -> int:
        return self.entries[-1].sequence if self.entries else 0

    @property
    def head(self) -> str | None:
        """`SEQUENCE:DIGEST` of the last entry, which vouches for every one before it."""
        return f"{self.length}:{self.digests[self.length]}" if self.entries else None

    def holds(self, head: str) -> bool:
        """Whether `head` was once this log's head."""
        match = HEAD_FORM.fullmatch(head)
        return match is not None and self.digests.get(int(match["sequence"])) == match["digest"]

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
            if entry.alias == alias and entry.action == "promote":
                holders.append(entry.holder)
            elif entry.alias == alias:
                holders.pop()
        return holders

    def append(self, entry: Entry, signer: Signer) -> bool:
        """Try for the next slot. Win or lose, the log then holds that slot's entry."""
        ours = seal(entry, signer)
        stored = self.store.claim(self._key(entry.sequence), ours)
        self._take(entry.sequence, stored)
        self.require_valid()
        return stored == ours

    def refresh(self) -> None:
        """Read what others have appended."""
        while (content := self.store.read(self._key(self.length + 1))) is not None:
            self._take(self.length + 1, content)
            self.require_valid()

    def require_valid(self) -> None:
        require_no_problems(f"The promotion log of {self.name} cannot be trusted:", self.problems)

    def _key(self, sequence: int) -> str:
        return f"{log_prefix(self.name)}/{sequence:08}.json"

    def _take(self, sequence: int, content: bytes) -> None:
        try:
            entry, digest = unseal(content, self.trusted)
        except VerificationFailed as error:
            self.problems.append(f"Entry {sequence} {error}.")
            return
        if (entry.name, entry.sequence) != (self.name, sequence):
            self.problems.append(f"Entry {sequence} is out of place: it is entry {entry.sequence} of {entry.name}.")
            return
        # A neighbour that is missing or damaged is already a problem, and has no digest to compare.
        if entry.previous != self.digests.get(sequence - 1, entry.previous):
            self.problems.append(f"Entry {sequence} does not follow entry {sequence - 1}: one of them was replaced.")
        self.entries.append(entry)
        self.digests[sequence] = digest

    def _take_listed(self, sequences: Sequence[int]) -> None:
        contents = self.store.read_all([self._key(sequence) for sequence in sequences])
        expected = 1
        for sequence, content in zip(sequences, contents, strict=True):
            # A listing made while others append can skip a slot.
            while expected < sequence and (skipped := self.store.read(self._key(expected))) is not None:
                self._take(expected, skipped)
                expected += 1
            if expected < sequence:
                gone = (
                    f"Entry {expected} was" if expected == sequence - 1 else f"Entries {expected}-{sequence - 1} were"
                )
                self.problems.append(f"{gone} removed.")
            self._take(sequence, content or b"")
            expected = sequence + 1


def examine_log(store: Store, trusted: TrustedKeys, name: str) -> tuple[Log, list[str]]:
    """Read a whole log, whatever is wrong with it. Also returns the keys of files that are no entries."""
    log, sequences, strays = Log(store, trusted, name), [], []
    for item in store.list(log_prefix(name)):
        if match := re.fullmatch(r"([0-9]{8})\.json", item.key.removeprefix(f"{log_prefix(name)}/")):
            sequences.append(int(match[1]))
        else:
            strays.append(item.key)
    log._take_listed(sorted(sequences))
    return log, strays


def read_log(store: Store, trusted: TrustedKeys, name: str) -> Log:
    log, _ = examine_log(store, trusted, name)
    log.require_valid()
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
