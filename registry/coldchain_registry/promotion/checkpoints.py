"""What a reader remembers of a log that it has verified, so that resolving an alias reads only what is new.

A checkpoint holds no entry, only where each alias's last one is. The entries that it names are read and verified again,
and if anything is amiss it is passed over and the whole log is read.
"""

import tempfile
from contextlib import suppress
from pathlib import Path

from pydantic import Field, ValidationError

from coldchain_registry.bundle import Record
from coldchain_registry.bundle.digests import json_digest
from coldchain_registry.bundle.folders import cache_folder
from coldchain_registry.errors import VerificationFailed
from coldchain_registry.promotion.log import Log, resume_log
from coldchain_registry.signing.trust import Trust
from coldchain_registry.store import Store

SHORT_LOG = 16
"""A log with fewer entries costs next to nothing, and is always read whole."""


class Checkpoint(Record):
    aliases: dict[str, tuple[int, str]] = Field(min_length=1)
    """The number and digest of each alias's last entry. The highest is the head."""


_in_memory: dict[str, Checkpoint] = {}  # a server's disk may be read-only


def remember(log: Log, earlier: Checkpoint | None = None) -> None:
    """Keep the head of a verified log, which was read whole or else from `earlier` on."""
    if log.length < SHORT_LOG:
        return
    latest = {alias: (entry.sequence, log.digests[entry.sequence]) for alias, entry in log.latest().items()}
    key = _key(log.store, log.trusted, log.name)
    checkpoint = _in_memory[key] = Checkpoint(aliases=(earlier.aliases if earlier else {}) | latest)
    if checkpoint != earlier:
        with suppress(OSError, RuntimeError):  # the second is for a user who has no home
            (file := _file(key)).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=file.parent) as scratch:
                (fresh := Path(scratch, key)).write_text(checkpoint.model_dump_json(), encoding="utf-8")
                fresh.replace(file)


def read_since_checkpoint(store: Store, trusted: Trust, name: str, alias: str) -> Log | None:
    """A log that is good only for its head and for the holder of `alias`. None if the whole must be read."""
    if (checkpoint := _recall(_key(store, trusted, name))) is None:
        return None
    head = max(checkpoint.aliases.values())
    try:
        log = resume_log(store, trusted, name, dict([checkpoint.aliases.get(alias, head), head]))
    except VerificationFailed:
        return None
    remember(log, checkpoint)
    return log if log.holder(alias) else None


def _recall(key: str) -> Checkpoint | None:
    with suppress(OSError, RuntimeError, ValidationError):
        return _in_memory.get(key) or Checkpoint.model_validate_json(_file(key).read_bytes())
    return None


def _key(store: Store, trusted: Trust, name: str) -> str:
    """Other keys or another statement may give the same log another meaning, so they have their own checkpoint."""
    revoked = {key: sorted(signed.id for signed in item.signed) for key, item in trusted.revoked.items()}
    return json_digest([store.url(""), name, sorted(trusted), revoked])


def _file(key: str) -> Path:
    return cache_folder() / "logs" / f"{key}.json"
