"""What failed attempts leave in the store, as distinct from what is published."""

import logging
import re
from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from coldchain_registry.errors import UsageError, VerificationFailed
from coldchain_registry.mlflow.model_uri import EXPORT_SUFFIX
from coldchain_registry.promotion.log import examine_log, logged_names
from coldchain_registry.publish import exports
from coldchain_registry.publish.registry import Registry
from coldchain_registry.publish.stored_bundle import read_manifest
from coldchain_registry.store import Store, StoredObject, in_parallel
from coldchain_registry.store.roles import PROBE

logger = logging.getLogger(__name__)

SOURCE_IN_USE = "source."
"""An attempt that will need `sources/DIGEST` later says so with an empty file `staging/ATTEMPT/source.DIGEST`."""


@dataclass(frozen=True)
class Leftover:
    """Objects that belong together, and so are kept or removed together."""

    prefix: str
    what: str
    objects: list[StoredObject]

    @property
    def modified(self) -> datetime:
        return max(item.modified for item in self.objects)


def find_leftovers(store: Store, bundles: Collection[str], sources: Collection[str] | None) -> list[Leftover]:
    """All but the given bundles and sources, by digest. With None for `sources`, all of those are kept."""
    found = [
        Leftover(f"staging/{name}", "files of an unfinished attempt", objects)
        for name, objects in _grouped(store, "staging").items()
    ]
    found += [
        Leftover(f"bundles/{digest}", "a bundle that was never committed", objects)
        for digest, objects in _grouped(store, "bundles").items()
        if digest not in bundles and _is_digest(digest)
    ]
    found += [
        Leftover(f"sources/{digest}", "a source that has no export", objects)
        for digest, objects in (_grouped(store, "sources") if sources is not None else {}).items()
        if digest not in (sources or ()) and _is_digest(digest)
    ]
    if (uploads := store.unfinished()) is None:
        logger.info("Unfinished uploads are not listed: that needs s3:ListBucketMultipartUploads")
    ours = re.compile(rf"(staging|bundles|sources)/|\w+/{PROBE}[0-9a-f]{{32}}$")
    return found + [
        Leftover(item.key, "an unfinished upload", [item]) for item in uploads or () if ours.match(item.key)
    ]


def collect(registry: Registry, grace: timedelta, *, delete: bool) -> tuple[list[Leftover], list[Leftover]]:
    """The leftovers that are past their grace period, removed if `delete`, and those that are not."""
    cutoff = datetime.now(UTC) - grace  # taken first: what is committed from here on is younger than this
    if registry.store.unfinished() is None:
        raise UsageError(
            f"Cannot list the unfinished uploads in {registry.store.url('')}, so nothing was removed.\n"
            "  Allow this role s3:ListBucketMultipartUploads on the bucket."
        )
    bundles, sources = _published(registry)
    leftovers = find_leftovers(registry.store, bundles, sources)
    in_use = {
        f"sources/{name.removeprefix(SOURCE_IN_USE)}"
        for leftover in leftovers
        for item in leftover.objects
        if leftover.modified > cutoff and (name := item.key.rpartition("/")[2]).startswith(SOURCE_IN_USE)
    }
    old, young = list[Leftover](), list[Leftover]()
    for leftover in leftovers:
        (young if leftover.modified > cutoff or leftover.prefix in in_use else old).append(leftover)
    for leftover in old if delete else []:
        # A source's list says that the copy is whole, so it goes first. It has the shortest key.
        for item in sorted(leftover.objects, key=lambda item: (item.key.count("/"), item.key)):
            registry.store.discard(item)
    return old, young


def _published(registry: Registry) -> tuple[set[str], set[str] | None]:
    """The bundles and sources that a record, a log or MLflow names. A lost record does not make a bundle garbage."""
    store, bundles = registry.store, set()
    for name in registry.tracking.names():
        if name.endswith(EXPORT_SUFFIX):
            bundles |= set(exports.by_bundle(registry.tracking.versions(name)))
    for name in logged_names(store):
        bundles |= {entry.holder.bundle for entry in examine_log(store, registry.trusted, name)[0].entries}
    try:
        records = []
        for record in exports.all_records(store):
            if isinstance(record, VerificationFailed):
                raise record
            records.append(record)
        sources = set(in_parallel(lambda record: read_manifest(store, record).source.digest, records))
    except VerificationFailed as error:
        raise VerificationFailed(
            f"{error}\n  Nothing was removed, since it is not certain what is published. Run `coldchain audit`."
        ) from error
    committed = {record.digest for record in records}
    return bundles | committed, sources if bundles <= committed else None


def _grouped(store: Store, prefix: str) -> dict[str, list[StoredObject]]:
    groups: dict[str, list[StoredObject]] = {}
    for item in store.list(prefix):
        groups.setdefault(item.key.split("/")[1].removesuffix(".json"), []).append(item)
    return dict(sorted(groups.items()))


def _is_digest(name: str) -> bool:
    return re.fullmatch(r"[0-9a-f]{64}", name) is not None
