"""Making an export the highest version at a destination, whoever else is writing there and wherever they stopped.

Each round reads the place, then the record, and only then asks what is wanted. A writer claims the next number in the
store, so a higher number always comes of a later decision. It goes round until it finds nothing left to do.
"""

import logging
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from coldchain_registry.bundle.digests import differences
from coldchain_registry.deploy import layouts, triton
from coldchain_registry.deploy.destination import Destination
from coldchain_registry.deploy.layouts import Release
from coldchain_registry.deploy.places import Place
from coldchain_registry.deploy.records import Deployment, DeployResult, Ledger, read_ledger
from coldchain_registry.errors import Refused, Unavailable, UsageError
from coldchain_registry.publish.exports import ExportRecord, read_record
from coldchain_registry.publish.registry import Registry
from coldchain_registry.publish.stored_bundle import StoredBundle, is_disowned, read_signed, verify_stored

logger = logging.getLogger(__name__)

_MAX_ROUNDS = 50


@dataclass(frozen=True)
class Wanted:
    """The export to serve and, if it is wanted for holding an alias, the log's entry that says so."""

    record: ExportRecord
    version: int
    alias: str | None = None
    entry: int | None = None


def deploy(
    registry: Registry, place: Place, destination: Destination, choose: Callable[[], Wanted], by: str
) -> DeployResult:
    """Serve what `choose` returns, which may change from one call to the next."""
    with tempfile.TemporaryDirectory(prefix="coldchain-") as scratch:
        writer = _Writer(registry, place, destination, by, Path(scratch))
        for _ in range(_MAX_ROUNDS):
            versions = place.versions()
            ledger = read_ledger(registry.store, place.name, destination.to)
            if result := writer.step(versions, ledger, choose()):
                return result
    raise Unavailable(f"Others keep changing {place.url('')}. Try again.")


@dataclass
class _Writer:
    registry: Registry
    place: Place
    destination: Destination
    by: str
    scratch: Path
    written: Deployment | None = None
    pruned: list[int] = field(default_factory=list)
    damaged: set[int] = field(default_factory=set)
    warnings: list[str] = field(default_factory=list)
    releases: dict[str, Release] = field(default_factory=dict)

    def step(self, versions: Mapping[str, int], ledger: Ledger, wanted: Wanted) -> DeployResult | None:
        """Do the next thing that the place needs, or return the result if it needs nothing."""
        layout, bundle = self.destination.layout, read_signed(self.registry, wanted.record)
        if why := layouts.obstacle(bundle, layout):
            raise Refused(f"{why[0].upper()}{why[1:]}.")
        last, ours = ledger.read(ledger.highest), self.written
        self._require_ours(last, versions)
        if ours and last and not wanted.alias and last.bundle != ours.bundle and last.shared_files == ours.shared_files:
            return self._result(ours, bundle, versions, ledger)  # a later deployment by hand has the last word
        highest = max([ledger.highest, *versions.values()])
        if last and (last.number, last.bundle, last.layout) == (highest, wanted.record.digest, layout):
            found = self.place.version_digests(last.number)
            faults = differences(last.files | layouts.signed_model(bundle, layout), found)
            if not faults and self.place.shared_digests(last.shared_files) == last.shared_files:
                if last.number not in ledger.finished:
                    ledger.finish(last)
                return None if self._prune(versions, ledger, last) else self._result(last, bundle, versions, ledger)
            if faults and (last.number in ledger.finished or not found.items() <= last.files.items()):
                self.damaged.add(last.number)
                self._warn(f"{self.place.url(last.number)} is replaced, since {', '.join(faults)}.")
            elif (release := self._release(bundle)).files == last.files and release.shared_files == last.shared_files:
                self._write(last, release, ledger, is_first=not versions, is_whole=not faults)
                return None
        release = self._release(bundle)
        if ledger.claim(claim := self._deployment(highest + 1, wanted, release)):
            self._write(claim, release, ledger, is_first=not versions)
        return None

    def _require_ours(self, last: Deployment | None, versions: Mapping[str, int]) -> None:
        if last and last.layout != self.destination.layout and str(last.number) in versions:
            raise UsageError(f"{self.place.url('')} has the {last.layout} layout. Give each layout a place of its own.")
        if last is None and self.destination.layout == "triton":
            config = self.place.read_shared(triton.CONFIG_FILE)
            if config is not None and not config.startswith(triton.HEADER.encode()):
                raise UsageError(f"Coldchain did not write {self.place.url(triton.CONFIG_FILE)}. Move it away first.")

    def _release(self, bundle: StoredBundle) -> Release:
        if (digest := bundle.record.digest) not in self.releases:
            verify_stored(self.registry, bundle.record)
            folder = self.scratch / digest
            self.releases[digest] = layouts.lay_out(self.registry.store, bundle, self.destination.layout, folder)
        return self.releases[digest]

    def _deployment(self, number: int, wanted: Wanted, release: Release) -> Deployment:
        return Deployment(
            name=self.place.name,
            to=self.destination.to,
            layout=self.destination.layout,
            number=number,
            version=wanted.version,
            key=wanted.record.key,
            bundle=wanted.record.digest,
            alias=wanted.alias,
            entry=wanted.entry,
            by=self.by,
            time=datetime.now(UTC),
            files=release.files,
            shared_files=release.shared_files,
        )

    def _write(
        self, claim: Deployment, release: Release, ledger: Ledger, *, is_first: bool, is_whole: bool = False
    ) -> None:
        """A new configuration follows its version, so that it does not contradict the old one for a whole upload."""
        logger.info("Writing %s", self.place.url(claim.number))
        if is_first:
            self._write_shared(claim.number, release)
        if is_whole or self.place.add_version(claim.number, release.folder, list(release.files)):
            self._write_shared(claim.number, release)
            ledger.finish(claim)
            self.written = claim

    def _write_shared(self, number: int, release: Release) -> None:
        found = self.place.shared_digests(release.shared)
        for name, digest in release.shared_files.items():
            if found.get(name) != digest:
                self.place.replace_shared(number, name, release.shared[name])

    def _prune(self, versions: Mapping[str, int], ledger: Ledger, served: Deployment) -> bool:
        """Remove our own old versions, and no one else's. Returns whether there were any."""
        self.place.sweep(served.number)
        present = [number for name, number in versions.items() if name == str(number) and number not in self.pruned]
        earlier = [item for number in present if number < served.number and (item := ledger.read(number))]
        sound = [item for item in earlier if item.number not in self.damaged and not self._is_disowned(item)]
        kept = [served, *sound[::-1]][: self.destination.keep]
        surplus = [item for item in earlier if item not in kept]
        for item in surplus:
            for name in item.shared_files.keys() - {name for other in kept for name in other.shared_files}:
                if triton.is_warmup_file(name):
                    self.place.remove_shared(name)
            self.place.remove_version(item.number)
            self.pruned.append(item.number)
        return bool(surplus)

    def _is_disowned(self, deployment: Deployment) -> bool:
        store, trust = self.registry.store, self.registry.trusted
        record = read_record(store, deployment.key) if trust.revoked else None
        return record is not None and is_disowned(store, trust, record)

    def _warn(self, warning: str) -> None:
        if warning not in self.warnings:
            logger.warning("%s", warning)
            self.warnings.append(warning)

    def _result(
        self, served: Deployment, bundle: StoredBundle, versions: Mapping[str, int], ledger: Ledger
    ) -> DeployResult:
        if self.written:
            if caveat := layouts.caveat(bundle, served.layout):
                self._warn(caveat)
            if foreign := sorted(set(versions) - set(map(str, ledger.claimed))):
                self._warn(f"{self.place.url('')} has versions that Coldchain did not write: {', '.join(foreign)}.")
        return DeployResult(
            name=served.name,
            to=served.to,
            layout=served.layout,
            outcome="deployed" if self.written else "unchanged",
            version=served.version,
            number=served.number,
            location=self.place.url(served.number),
            digest=served.bundle,
            pruned=sorted(self.pruned),
            warnings=self.warnings,
        )
