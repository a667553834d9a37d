"""The release record: what held each alias at a moment or in a period, and all that is known of each holder."""

from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from functools import partial

from coldchain_registry.audit.findings import Audit
from coldchain_registry.bundle import PROVENANCE_FILE, Checks, Manifest, Record
from coldchain_registry.bundle.digests import FileDigests
from coldchain_registry.deploy.records import Deployment, deployments
from coldchain_registry.errors import VerificationFailed
from coldchain_registry.promotion.aliases import holder_record, require_exported
from coldchain_registry.promotion.log import Log, examine_log
from coldchain_registry.promotion.log_entry import Entry, Holder
from coldchain_registry.promotion.moments import Moment
from coldchain_registry.publish import exports
from coldchain_registry.publish.provenance import Invocation, read_invocation
from coldchain_registry.publish.registry import Registry
from coldchain_registry.publish.stored_bundle import read_file, read_signed
from coldchain_registry.store import in_parallel


class Tenure(Record):
    """The time for which one entry of the log was in force."""

    entry: Entry
    digest: str
    until: datetime | None
    """None if it still was at the record's end."""


class Release(Record):
    """An export that held an alias. If its bundle does not verify, `problem` says why, and nothing is taken from it."""

    holder: Holder
    version: int | None
    """Its number in MLflow now."""
    problem: str | None = None
    signed_by: str | None = None
    manifest: Manifest | None = None
    checks: Checks | None = None
    built: Invocation | None = None
    files: FileDigests = {}
    deployments: list[Deployment] = []
    earlier: list[Tenure] = []
    """Promotions from before the record's time, to which a rollback in it went back."""


class ReleaseRecord(Record):
    name: str
    made: datetime
    since: datetime | None
    """The start of the period. None for a moment."""
    at: datetime
    timeline: list[Tenure]
    releases: list[Release]
    later_that_day: list[Entry] = []
    head: str | None
    """Of the whole log, as the record was made."""
    log_problems: list[str] = []
    audit: Audit
    store: str
    tracking_uri: str


def release_record(
    registry: Registry, name: str, since: Moment | None, at: Moment | None, audit: Callable[[Mapping[str, str]], Audit]
) -> ReleaseRecord:
    """With neither time it covers the whole log. `audit` is given the head, so that it judges the log that is shown."""
    log, _ = examine_log(registry.store, registry.trusted, name)
    if not (log.entries or log.problems):
        require_exported(registry, name)
    made = max([datetime.now(UTC), *(entry.time for entry in log.entries[-1:])])
    end = min(at.end, made) if at else made
    start = since.time if since else None if at else min([made, *(entry.time for entry in log.entries[:1])])
    tenures = _tenures(log, end)
    timeline = [item for item in tenures if item.until is None or (start and item.until > start)]
    numbers = {key: group[0].number for key, group in exports.by_bundle(registry.tracking.versions(name)).items()}
    written = [item for item in deployments(registry.store, name) if item.time <= end]
    holders = {item.entry.holder.bundle: item.entry.holder for item in timeline}
    earlier = _rolled_back_to(tenures, timeline)
    releases = [
        Release(
            holder=holder,
            version=numbers.get(bundle),
            deployments=[item for item in written if item.bundle == bundle],
            earlier=[item for item in earlier if item.entry.holder.bundle == bundle],
        )
        for bundle, holder in holders.items()
    ]
    return ReleaseRecord(
        name=name,
        made=made,
        since=start,
        at=min(at.time, made) if at else made,
        timeline=timeline,
        releases=in_parallel(partial(_with_bundle, registry), releases),
        later_that_day=at.later_that_day(log.entries) if at else [],
        head=log.head,
        log_problems=log.problems,
        audit=audit({name: log.head} if log.head else {}),
        store=registry.store.url("").rstrip("/"),
        tracking_uri=registry.tracking.shown_uri,
    )


def _tenures(log: Log, end: datetime) -> list[Tenure]:
    tenures, ended = [], dict[str, datetime]()
    for entry in reversed(log.entries):
        if entry.time <= end:
            tenures.append(Tenure(entry=entry, digest=log.digests[entry.sequence], until=ended.get(entry.alias)))
            ended[entry.alias] = entry.time
    return tenures[::-1]


def _rolled_back_to(tenures: Sequence[Tenure], timeline: Sequence[Tenure]) -> list[Tenure]:
    """The promotions that the timeline lacks and its rollbacks rest on, since only they have gates and an approver."""
    shown, promotions, found = {item.entry.sequence for item in timeline}, {}, {}
    for tenure in tenures:
        entry = tenure.entry
        if entry.action == "promote":
            promotions[entry.alias, entry.holder.bundle] = tenure
        elif entry.sequence in shown and (promotion := promotions.get((entry.alias, entry.holder.bundle))):
            found[promotion.entry.sequence] = promotion
    return [found[sequence] for sequence in sorted(found.keys() - shown)]


def _with_bundle(registry: Registry, known: Release) -> Release:
    try:
        bundle = read_signed(registry, record := holder_record(registry.store, known.holder))
        built = read_invocation(read_file(registry.store, record, PROVENANCE_FILE))
    except VerificationFailed as error:
        return known.model_copy(update={"problem": str(error)})
    signed = {"signed_by": bundle.signed_by, "manifest": bundle.manifest, "checks": bundle.checks, "built": built}
    return known.model_copy(update=signed | {"files": record.files})
