"""Auditing what model servers are given: each version against its signed bundle, and the highest against the log."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from coldchain_registry.audit.findings import Finding, Note, Remark
from coldchain_registry.bundle.digests import differences
from coldchain_registry.deploy.destination import Destination
from coldchain_registry.deploy.layouts import signed_model
from coldchain_registry.deploy.places import Place, open_place
from coldchain_registry.deploy.records import Deployment, Ledger, model_ledgers, read_ledger
from coldchain_registry.errors import Unavailable, UsageError, VerificationFailed
from coldchain_registry.promotion.log import Log
from coldchain_registry.publish.exports import read_record
from coldchain_registry.publish.registry import Registry
from coldchain_registry.publish.stored_bundle import read_signed
from coldchain_registry.store import S3Access


@dataclass(frozen=True)
class Serving:
    """The policies' destinations by exported model, each with its alias, and how to reach those in S3."""

    destinations: Mapping[str, Sequence[tuple[str, Destination]]] = field(default_factory=dict)
    access: S3Access = field(default_factory=S3Access)


def audit_deployments(registry: Registry, log: Log, serving: Serving) -> Iterator[Remark]:
    """Audit the places that a model's policy names, and those that it was ever deployed to."""
    managed = {destination.to: alias for alias, destination in serving.destinations.get(log.name, ())}
    recorded = set()
    for ledger in model_ledgers(registry.store, log.name):
        if last := ledger.read(ledger.highest):
            recorded.add(last.to)
        else:
            detail = f"its record of version {ledger.highest} is damaged"
            yield Finding(kind="deployment", subject=registry.store.url(ledger.prefix), detail=detail)
    for to in sorted({*managed, *recorded}):
        try:
            yield from _audit_place(registry, log, open_place(to, log.name, serving.access), to, managed.get(to))
        except (Unavailable, UsageError) as error:
            kind = Finding if to in managed else Note
            yield kind(kind="deployment", subject=f"{to}/{log.name}", detail=f"could not be audited: {error}")


def _audit_place(registry: Registry, log: Log, place: Place, to: str, alias: str | None) -> Iterator[Remark]:
    versions = place.versions()  # before the record, in which a writer claims its number first
    ledger, top = read_ledger(registry.store, log.name, to), max(versions.values(), default=0)
    served = None
    for folder, number in versions.items():
        deployment = ledger.read(number) if folder == str(number) else None
        if deployment is None:
            role = "the one that is served" if number == top else "not served"
            detail = f"is foreign: the store has no record that Coldchain wrote it. It is {role}. Remove it"
            yield Finding(kind="deployment", subject=place.url(folder), detail=detail)
            continue
        served = deployment if number == top else served
        yield from _audit_version(registry, place, deployment, ledger, is_served=number == top)
    subject = place.url("").rstrip("/")
    if not versions and alias is None:
        yield Note(kind="deployment", subject=subject, detail="was deployed to, and holds no version any more")
    elif (served or not versions) and (why := _staleness(log, served, ledger, alias)):
        cure = "`coldchain reconcile`" if alias else "`coldchain deploy`"
        yield Finding(kind="deployment", subject=subject, detail=f"is stale: {why}. {cure} catches it up")


def _audit_version(
    registry: Registry, place: Place, deployment: Deployment, ledger: Ledger, *, is_served: bool
) -> Iterator[Remark]:
    subject = place.url(deployment.number)
    try:
        record = read_record(registry.store, deployment.key)
        if record is None or (record.name, record.digest) != (deployment.name, deployment.bundle):
            raise VerificationFailed(f"The store has no bundle {deployment.bundle[:16]} of {deployment.name}.")
        if not (model := signed_model(read_signed(registry, record), deployment.layout)):
            raise VerificationFailed(f"Bundle {deployment.bundle[:16]} has no file for {deployment.layout}.")
    except VerificationFailed as error:
        yield Finding(kind="deployment", subject=subject, detail=f"is of no export that is trusted: {error}")
        return
    expected, found = deployment.files | model, place.version_digests(deployment.number)
    if not is_served:  # it may be on its way out
        expected = {name: digest for name, digest in expected.items() if name in found}
    elif deployment.number not in ledger.finished and model.items() <= found.items() <= expected.items():
        detail = "is whole enough to serve, but its deployment is under way or was cut short"
        yield Note(kind="deployment", subject=subject, detail=detail)
        return
    problems = differences(expected, found)
    if is_served:
        problems += differences(deployment.shared_files, place.shared_digests(deployment.shared_files))
    if problems and str(deployment.number) in place.versions():
        detail = f"was changed after version {deployment.version} was deployed there: {', '.join(problems)}"
        yield Finding(kind="deployment", subject=subject, detail=detail)


def _staleness(log: Log, served: Deployment | None, ledger: Ledger, alias: str | None) -> str | None:
    serves = f"it serves version {served.version}" if served else "it serves nothing"
    if not (alias := alias or (served.alias if served else None)):
        newest = max(ledger.finished, default=0)
        return f"{serves}, since its folder {newest} is gone" if served and served.number < newest else None
    holder = log.holder(alias)
    if (holder.bundle if holder else None) == (served.bundle if served else None):
        return None
    return f"{serves}, and the log says that {alias} is {f'version {holder.version}' if holder else 'held by none'}"
