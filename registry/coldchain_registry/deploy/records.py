"""The store's record of deployments. A writer claims a version's number first, and says afterwards that it is written.

The records are not signed, so deploying needs no key. They say where to look, and which signed bundle to compare with.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Literal

from pydantic import AwareDatetime, ValidationError

from coldchain_registry.bundle import Record
from coldchain_registry.bundle.digests import FileDigests, json_digest
from coldchain_registry.deploy.destination import LayoutName
from coldchain_registry.errors import VerificationFailed
from coldchain_registry.store import Store, in_parallel, name_segment

DEPLOYMENTS = "deployments"
_FILE = re.compile(r"(?P<number>[0-9]{8,19})\.(?P<state>claim|json)")


class Deployment(Record):
    """One version that was written to `TO/NAME/NUMBER`."""

    name: str
    to: str
    layout: LayoutName
    number: int
    version: int
    """The export's version in MLflow. Its key and bundle identify it."""
    key: str
    bundle: str
    alias: str | None
    entry: int | None
    """The entry of the log that gave it the alias. Both are None if it was deployed by its version."""
    by: str
    time: AwareDatetime
    files: FileDigests
    """What is in the version's folder."""
    shared_files: FileDigests
    """What is beside the versions, such as `config.pbtxt`."""


class DeployResult(Record):
    """What deploying to one destination did."""

    name: str
    to: str
    layout: LayoutName
    outcome: Literal["deployed", "unchanged", "failed"]
    version: int | None = None
    number: int | None = None
    location: str | None = None
    """`TO/NAME/NUMBER`."""
    digest: str | None = None
    pruned: list[int] = []
    warnings: list[str] = []
    error: str | None = None
    status: int = 0
    """The exit status that the failure alone would give."""

    def describe(self) -> str:
        if self.error:
            return self.error
        verb = "Deployed" if self.outcome == "deployed" else "Already deployed:"
        return f"{verb} version {self.version} of {self.name} as {self.location}"


@dataclass
class Ledger:
    """The numbers that one model has used at one destination."""

    store: Store
    prefix: str
    claimed: set[int] = field(default_factory=set)
    finished: set[int] = field(default_factory=set)

    def read(self, number: int) -> Deployment | None:
        """None if the number was never claimed, or its record is damaged."""
        if number not in self.claimed | self.finished:
            return None
        try:
            content = self.store.read(self._key(number, "json" if number in self.finished else "claim"))
            record = Deployment.model_validate_json(content or b"")
        except (ValidationError, VerificationFailed):
            return None
        return record if (_prefix(record.name, record.to), record.number) == (self.prefix, number) else None

    @property
    def highest(self) -> int:
        return max(self.claimed | self.finished, default=0)

    def claim(self, deployment: Deployment) -> bool:
        content = deployment.model_dump_json(indent=2).encode()
        return self.store.claim(self._key(deployment.number, "claim"), content) == content

    def finish(self, deployment: Deployment) -> None:
        written = deployment.model_copy(update={"time": datetime.now(UTC)})
        self.store.claim(self._key(deployment.number, "json"), written.model_dump_json(indent=2).encode())

    def _key(self, number: int, state: str) -> str:
        return f"{self.prefix}/{number:08}.{state}"


def read_ledger(store: Store, name: str, to: str) -> Ledger:
    prefix = _prefix(name, to)
    return _ledgers(store, prefix).get(prefix) or Ledger(store, prefix)


def model_ledgers(store: Store, name: str) -> Iterable[Ledger]:
    """One for each destination that a model was ever deployed to."""
    return _ledgers(store, f"{DEPLOYMENTS}/{name_segment(name)}").values()


def deployments(store: Store, name: str) -> list[Deployment]:
    """Every version of an exported model that was written to any destination, oldest first."""
    found = [item for ledger in model_ledgers(store, name) for item in in_parallel(ledger.read, ledger.finished)]
    return sorted(filter(None, found), key=lambda item: (item.time, item.to, item.number))


def _prefix(name: str, to: str) -> str:
    return f"{DEPLOYMENTS}/{name_segment(name)}/{json_digest(to)[:16]}"


def _ledgers(store: Store, below: str) -> dict[str, Ledger]:
    ledgers: dict[str, Ledger] = {}
    for item in store.list(below):
        prefix, _, file = item.key.rpartition("/")
        if match := _FILE.fullmatch(file):
            ledger = ledgers.setdefault(prefix, Ledger(store, prefix))
            (ledger.finished if match["state"] == "json" else ledger.claimed).add(int(match["number"]))
    return dict(sorted(ledgers.items()))
