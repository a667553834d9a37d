"""Publishing: sign, write once, commit, then register. Every step can be repeated."""

import tempfile
from pathlib import Path

from coldchain_registry import exports
from coldchain_registry.bundle import REPORT_FILE, Manifest, Record, SourceInfo, Verdict
from coldchain_registry.digests import folder_digests
from coldchain_registry.errors import Unavailable, VerificationFailed
from coldchain_registry.exports import ExportRecord
from coldchain_registry.keys import SigningKey, TrustedKeys
from coldchain_registry.mlmodel import write_mlflow_model
from coldchain_registry.provenance import Invocation, write_provenance
from coldchain_registry.signing import require_checked, sign_bundle
from coldchain_registry.store import Store
from coldchain_registry.tracking import Tracking, Version


class Export(Record):
    """A published and registered export."""

    name: str
    version: int
    key: str
    uri: str
    """`models:/NAME/VERSION`."""
    source: str
    digest: str
    location: str
    """Where the bundle is in the store."""
    verdict: Verdict


def commit(store: Store, folder: Path, key: str, signer: SigningKey, invocation: Invocation) -> ExportRecord:
    """Sign a checked bundle and store it. If another attempt committed the same key first, its record is returned."""
    manifest = Manifest.read(folder)
    if manifest.key != key or not manifest.name:
        raise VerificationFailed(f"{folder} was not built for the export {key}.")
    write_mlflow_model(folder, manifest)
    files = folder_digests(folder)
    write_provenance(folder, manifest, files, invocation)
    sign_bundle(folder, signer)
    record = ExportRecord(key=key, name=manifest.name, files=folder_digests(folder))
    require_checked(folder, record.files)
    store.upload(record.prefix, folder, record.files)
    standing = store.claim(exports.record_key(record.key), record.model_dump_json(indent=2).encode())
    return exports.parse_record(record.key, standing)


def register(tracking: Tracking, store: Store, record: ExportRecord, trusted: TrustedKeys) -> Export:
    """Make MLflow show a committed export as exactly one version, linked to and from its source."""
    with tempfile.TemporaryDirectory(prefix="coldchain-") as scratch:
        bundle = exports.fetch_bundle(store, record, trusted, Path(scratch))
        source, verdict = bundle.manifest.source, bundle.checks.verdict
        versions = _versions(tracking, record)
        if not versions:
            _create_version(tracking, store, record, bundle.folder, _tags(record, source, verdict))
            versions = _versions(tracking, record)
    if not versions:
        raise Unavailable(f"MLflow does not show the version of {record.name} that it just created. Try again.")
    standing, *twins = versions
    if standing.tags.get(exports.BUNDLE_TAG) != record.digest:
        raise VerificationFailed(f"MLflow and the store disagree on which bundle {standing.uri} is.")
    for twin in twins:
        tracking.delete_version(twin)
    if source.name and source.version:
        for tag in (f"{exports.EXPORT_TAG}.{record.key[:12]}", exports.EXPORT_TAG):
            tracking.set_tag(source.name, source.version, tag, standing.uri)
    return Export(
        name=record.name,
        version=standing.number,
        key=record.key,
        uri=standing.uri,
        source=source.uri,
        digest=record.digest,
        location=store.url(record.prefix),
        verdict=verdict,
    )


def _versions(tracking: Tracking, record: ExportRecord) -> list[Version]:
    return [version for version in tracking.tagged(exports.KEY_TAG, record.key) if version.name == record.name]


def _tags(record: ExportRecord, source: SourceInfo, verdict: Verdict) -> dict[str, str]:
    tags = {
        exports.KEY_TAG: record.key,
        exports.BUNDLE_TAG: record.digest,
        exports.VERDICT_TAG: verdict,
        exports.SOURCE_TAG: source.uri,
        exports.SOURCE_DIGEST_TAG: source.digest,
    }
    return tags | ({exports.SOURCE_RUN_TAG: source.training.run_id} if source.training else {})


def _create_version(tracking: Tracking, store: Store, record: ExportRecord, folder: Path, tags: dict[str, str]) -> None:
    # An MLflow server refuses local paths, and loading from one writes into it, so a folder store registers a copy.
    location = store.url(record.prefix)
    in_s3 = location.startswith("s3://")
    title = f"{record.name} {record.key[:12]}"
    run_id, copy = tracking.log_export_run(title, tags, folder / REPORT_FILE, None if in_s3 else folder)
    description = f"Frozen from {tags[exports.SOURCE_TAG]}. Equivalence check: {tags[exports.VERDICT_TAG]}."
    tracking.create_version(record.name, location if in_s3 else copy, run_id, tags, description)
