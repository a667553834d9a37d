"""Auditing one export: its files and signature, its versions in MLflow, and its source."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from coldchain_registry.audit.findings import Finding, Note, Remark
from coldchain_registry.audit.revocations import audit_disowned
from coldchain_registry.bundle import SIGNATURE_FILE, Checks, Contract, Manifest, SourceInfo
from coldchain_registry.bundle.digests import FileDigests, differences, json_digest
from coldchain_registry.errors import PermissionDenied, UsageError, VerificationFailed
from coldchain_registry.mlflow.entities import Source, Version
from coldchain_registry.mlflow.model_uri import LoggedUri, parse_source
from coldchain_registry.publish import exports, stored_bundle
from coldchain_registry.publish.exports import ExportRecord
from coldchain_registry.publish.kept_sources import kept_wrapper, source_files
from coldchain_registry.publish.publishing import version_tags
from coldchain_registry.publish.registry import Registry
from coldchain_registry.publish.stored_bundle import StoredBundle, read_signed, stored_digests

_DOCUMENTS = (SIGNATURE_FILE, Manifest.file_name, Contract.file_name, Checks.file_name)


def subject_of(record: ExportRecord, versions: Sequence[Version]) -> str:
    return versions[0].uri if versions else f"export {record.key[:16]} of {record.name}"


def audit_bundle(
    registry: Registry, record: ExportRecord, versions: Sequence[Version]
) -> tuple[StoredBundle | None, list[Remark]]:
    """The bundle if its signature holds, and all that is wrong with it. `versions` are those that point to it."""
    subject = subject_of(record, versions)
    if stored_bundle.is_disowned(registry.store, registry.trusted, record):
        return None, [audit_disowned(registry, record, subject)]
    found = stored_digests(registry.store, record.prefix)
    remarks: list[Remark] = [
        Finding(kind="signature" if line.startswith(SIGNATURE_FILE) else "file", subject=subject, detail=line)
        for line in differences(record.files, found)
    ]
    bundle = None
    if all(found.get(name) == record.files.get(name) for name in _DOCUMENTS):
        try:
            bundle = read_signed(registry, record)
        except VerificationFailed as error:
            remarks.append(Finding(kind="signature", subject=subject, detail=str(error)))
    if bundle:
        remarks += _unchecked_wrapper(registry, bundle, subject, versions)
    if not versions:
        detail = "is committed, but MLflow has no version of it: that was deleted, or the attempt was cut short"
        remarks.append(Note(kind="version", subject=subject, detail=detail))
    for version in versions:
        remarks += _version(registry, record, bundle, version)
    for duplicate in versions[1:]:
        detail = f"is a duplicate of version {versions[0].number}; `coldchain reconcile` removes it"
        remarks.append(Note(kind="version", subject=duplicate.uri, detail=detail))
    return bundle, remarks


def _unchecked_wrapper(
    registry: Registry, bundle: StoredBundle, subject: str, versions: Sequence[Version]
) -> Iterator[Remark]:
    """Report an export of only the network inside a wrapper: a finding while it is in use, and then a note."""
    source, name = bundle.manifest.source, bundle.record.name
    if source.wrapper or not (wrapper := kept_wrapper(registry.store, source.digest)):
        return
    newest = max((group[0].number for group in exports.by_bundle(registry.tracking.versions(name)).values()), default=0)
    in_use = {newest, *registry.tracking.model(name).aliases.values()} & {version.number for version in versions}
    detail = (
        f"its source {source.uri} is a wrapper ({wrapper}), and only the network inside was exported and checked, "
        "so its answers may be wrong. Export it again with --trust-source or --unwrap, and promote that export"
    )
    yield (Finding if in_use else Note)(kind="wrapper", subject=subject, detail=detail)


def _version(
    registry: Registry, record: ExportRecord, bundle: StoredBundle | None, version: Version
) -> Iterator[Remark]:
    expected = version_tags(bundle) if bundle else {exports.KEY_TAG: record.key, exports.BUNDLE_TAG: record.digest}
    for tag, value in expected.items():
        if version.tags.get(tag) != value:
            yield Finding(kind="version", subject=version.uri, detail=f"its tag {tag} was changed from {value}")
    for line in stored_bundle.copy_differences(registry, version, record):
        yield Finding(kind="file", subject=version.uri, detail=f"in MLflow's copy, {line}")


def audit_source(registry: Registry, source: SourceInfo, version: Version | None) -> list[Remark]:
    """Compare the store's copy of a source, and what MLflow hands out now, with what was exported."""
    remarks: list[Remark] = []
    files: FileDigests | None = None
    try:
        files = source_files(registry.store, source.digest)
        kept = differences(files, stored_digests(registry.store, f"sources/{source.digest}"))
    except VerificationFailed as error:
        kept = [str(error)]
    remarks += [Finding(kind="source", subject=source.uri, detail=f"in the store's copy, {line}") for line in kept]
    try:
        if (origin := _origin(registry, source, version)) is None:
            detail = "was deleted from MLflow after its export"
            if source.name and registry.tracking.model(source.name).hidden:
                detail += ", or this user lacks the permission READ on it"
            return [*remarks, Note(kind="source", subject=source.uri, detail=detail)]
        now = stored_bundle.registered_digests(registry, origin)
    except PermissionDenied:
        detail = "was not compared with MLflow's files, which needs the permission READ on its experiment"
        return [*remarks, Note(kind="source", subject=source.uri, detail=detail)]
    if not now:
        remarks.append(Note(kind="source", subject=source.uri, detail="has no files in MLflow any more"))
    elif json_digest(now) != source.digest:
        which = f": {', '.join(differences(files, now))}" if files else ""
        detail = f"was overwritten in MLflow after its export{which}"
        remarks.append(Finding(kind="source", subject=source.uri, detail=detail))
    return remarks


def _origin(registry: Registry, source: SourceInfo, version: Version | None) -> Source | None:
    """What the source was exported from, if MLflow still has that."""
    from coldchain_registry.mlflow.sources import find_source  # MLflow takes seconds to import

    if source.version:
        return version if version and version.created_ms == source.created_ms else None
    try:
        uri = parse_source(source.uri)
        model_id = source.training.model_id if source.training else None
        if model_id and isinstance(uri, LoggedUri) and "/" not in uri.path:  # a later model may have taken its name
            with suppress(UsageError):
                return find_source(registry.tracking, LoggedUri(model_id))
        return find_source(registry.tracking, uri)
    except PermissionDenied:
        raise
    except UsageError:
        return None
