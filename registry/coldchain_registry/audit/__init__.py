"""The audit: hash everything again, and report all that differs from what was signed."""

import logging
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from coldchain_registry.audit.bundles import audit_bundle, audit_source, subject_of
from coldchain_registry.audit.deployments import Serving, audit_deployments
from coldchain_registry.audit.findings import Audit, Finding, Note, Remark
from coldchain_registry.audit.leftovers import find_leftovers
from coldchain_registry.audit.promotions import audit_aliases, audit_log, audit_stages
from coldchain_registry.audit.revocations import audit_statements
from coldchain_registry.bundle import SourceInfo
from coldchain_registry.errors import UsageError, VerificationFailed
from coldchain_registry.mlflow.entities import Model, Version
from coldchain_registry.mlflow.model_uri import EXPORT_SUFFIX
from coldchain_registry.promotion.aliases import HEAD_TAG, require_exported
from coldchain_registry.promotion.log import HEAD_FORM, Log, examine_log, logged_names
from coldchain_registry.promotion.signed_metrics import gated_training
from coldchain_registry.publish import exports
from coldchain_registry.publish.exports import ExportRecord
from coldchain_registry.publish.registry import Registry
from coldchain_registry.publish.stored_bundle import StoredBundle, fetch_bundle
from coldchain_registry.store import in_parallel

__all__ = ["Audit", "Finding", "Note", "Remark", "Serving", "run_audit"]

logger = logging.getLogger(__name__)

Replay = Callable[[Path, str], tuple[int, Sequence[Remark]]]
"""Given a verified bundle's folder and what to call it, runs its variants. Returns how many ran, and what it saw."""


def run_audit(
    registry: Registry,
    only: str | None,
    heads: Mapping[str, str],
    replay: Replay | None = None,
    serving: Serving | None = None,
) -> Audit:
    """Audit one exported model, or all. `heads` are heads of logs that were kept from earlier audits."""
    tracking, store = registry.tracking, registry.store
    for name, head in heads.items():
        if not HEAD_FORM.fullmatch(head) or only not in (None, name):
            raise UsageError(f"{name}={head} is not the head of an audited log, as an earlier audit printed it.")
    # A publisher writes the record, the version, the entry and the alias in that order. Reading them in the
    # opposite order means that work under way never looks like a gap.
    listed = set() if only else set(tracking.names())
    candidates = {only} if only else {name for name in listed if name.endswith(EXPORT_SUFFIX)} | set(heads)
    candidates |= set() if only else logged_names(store) | {record.name for record in exports.valid_records(store)}
    models = {name: tracking.model(name) for name in candidates}
    logs = {name: examine_log(store, registry.trusted, name) for name in candidates}
    versions = {name: tracking.versions(name) for name in candidates}
    remarks: list[Remark] = [] if only else _unlisted(registry, models, listed)
    remarks += audit_statements(registry)
    records: dict[str, list[ExportRecord]] = {}
    for record in exports.all_records(store):
        if isinstance(record, ExportRecord):
            records.setdefault(record.name, []).append(record)
        elif only is None:  # with a name, the version that it belongs to is reported
            remarks.append(Finding(kind="record", subject="the store", detail=str(record)))
    names = {name for name in candidates if name in heads or _is_ours(models[name], logs[name][0], versions[name])}
    names = names | set(records) if only is None else {only}
    if only and not (only in records or only in heads or logs[only][0].entries):
        require_exported(registry, only)

    signed: list[tuple[str, StoredBundle]] = []
    for name in sorted(names):
        logger.info("Auditing %s", name)
        if name in models and models[name].hidden:
            detail = "is missing from MLflow, or this user lacks the permission READ on it"
            remarks.append(Finding(kind="version", subject=name, detail=detail))
        signed += _audit_exports(registry, name, records.get(name, []), versions.get(name, []), remarks)
        if name in candidates:
            (log, strays), bundles = logs[name], {record.digest for record in records.get(name, [])}
            remarks += audit_log(log, strays, models[name], heads.get(name), bundles)
            remarks += audit_aliases(log, models[name], {version.number: version for version in versions[name]})
            remarks += audit_stages(log, models[name], versions[name])
            remarks += audit_deployments(registry, log, serving or Serving())
    if only is None:
        remarks += _leftovers(registry, records, versions)
    replayed = sum(_replay(registry, bundle, subject, replay, remarks) for subject, bundle in signed) if replay else 0
    return Audit(
        models=sorted(names),
        bundles=sum(len(records.get(name, [])) for name in names),
        replayed=replayed,
        heads={name: log.head for name, (log, _) in sorted(logs.items()) if log.head},
        findings=[remark for remark in remarks if isinstance(remark, Finding)],
        notes=[remark for remark in remarks if isinstance(remark, Note)],
    )


def _unlisted(registry: Registry, models: Mapping[str, Model], listed: set[str]) -> list[Remark]:
    """A finding if MLflow's list of models omits one that exists, since it may then omit others, unaudited."""
    absent = {name for name, model in models.items() if model.exists} - listed
    if absent and (absent := absent - set(registry.tracking.names())):  # again, since a model may be new
        detail = f"leaves {', '.join(sorted(absent))} out of its list of models, so others may have gone unaudited"
        return [Finding(kind="version", subject="MLflow", detail=detail)]
    return []


def _foreign_metrics(registry: Registry, source: SourceInfo, subject: str) -> list[Note]:
    """A note if a bundle was signed with its run's last metrics, and those are not its model's."""
    signed = source.training
    if not signed or not signed.metrics or signed.other_models is not None:
        return []
    own = (gated_training(registry, source) or signed).metrics
    if not (names := [name for name, value in signed.metrics.items() if own.get(name) != value]):
        return []
    detail = f"was signed with values of {', '.join(names)} that may be another model's; the gates do not use them"
    return [Note(kind="source", subject=subject, detail=detail)]


def _is_ours(model: Model, log: Log, versions: Sequence[Version]) -> bool:
    """Whether Coldchain wrote to a model. Its name does not tell, since others may use the same suffix."""
    tagged = any(exports.KEY_TAG in version.tags for version in versions)
    return tagged or HEAD_TAG in model.tags or bool(log.entries or log.problems or log.void)


def _audit_exports(
    registry: Registry, name: str, records: Sequence[ExportRecord], versions: Sequence[Version], remarks: list[Remark]
) -> list[tuple[str, StoredBundle]]:
    """Add what is wrong with a model's bundles, versions and sources, and return the bundles whose signature holds."""
    shown, committed = exports.by_bundle(versions), {record.digest for record in records}
    for version in versions:
        if exports.registered_bundle(version) not in committed:
            why = "the store has no valid record of it" if exports.KEY_TAG in version.tags else "it is not an export"
            remarks.append(Finding(kind="version", subject=version.uri, detail=f"has no bundle: {why}"))
    records = sorted(records, key=lambda record: [version.number for version in shown.get(record.digest, [])])
    signed = []
    for bundle, seen in in_parallel(lambda item: audit_bundle(registry, item, shown.get(item.digest, [])), records):
        remarks += seen
        if bundle:
            signed.append((subject_of(bundle.record, shown.get(bundle.record.digest, [])), bundle))
    for subject, bundle in signed:
        remarks += _foreign_metrics(registry, bundle.manifest.source, subject)
    sources = {(s.uri, s.created_ms, s.digest): s for s in (bundle.manifest.source for _, bundle in signed)}
    origins = {source.name for source in sources.values() if source.name}
    now = {version.uri: version for origin in origins for version in registry.tracking.versions(origin)}
    for seen in in_parallel(lambda item: audit_source(registry, item, now.get(item.uri)), sources.values()):
        remarks += seen
    return signed


def _leftovers(
    registry: Registry, records: Mapping[str, Sequence[ExportRecord]], versions: Mapping[str, Sequence[Version]]
) -> list[Note]:
    named = {record.digest for group in records.values() for record in group}
    named |= {digest for group in versions.values() for digest in exports.by_bundle(group)}
    return [
        Note(kind="leftover", subject=leftover.prefix, detail=f"{leftover.what}; `coldchain gc` removes it in time")
        for leftover in find_leftovers(registry.store, named, None)
    ]


def _replay(registry: Registry, bundle: StoredBundle, subject: str, replay: Replay, remarks: list[Remark]) -> int:
    logger.info("Replaying %s", subject)
    with tempfile.TemporaryDirectory(prefix="coldchain-") as folder:
        try:
            fetch_bundle(registry, bundle.record, Path(folder))
        except VerificationFailed:
            remarks.append(Note(kind="replay", subject=subject, detail="was not replayed: its files are not as signed"))
            return 0
        count, seen = replay(Path(folder), subject)
    remarks += seen
    return count
