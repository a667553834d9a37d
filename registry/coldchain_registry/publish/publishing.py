"""Publishing: sign, write once, commit, then register. Every step can be repeated."""

import logging
import tempfile
from pathlib import Path

from coldchain_registry.bundle import REPORT_FILE, Manifest, Record, Verdict
from coldchain_registry.bundle.digests import folder_digests
from coldchain_registry.errors import PermissionDenied, Unavailable, VerificationFailed
from coldchain_registry.mlflow.entities import Version
from coldchain_registry.publish import exports
from coldchain_registry.publish.exports import ExportRecord
from coldchain_registry.publish.provenance import Invocation, write_provenance
from coldchain_registry.publish.registry import Registry
from coldchain_registry.publish.stored_bundle import StoredBundle, verify_stored
from coldchain_registry.signing.keys import Signer
from coldchain_registry.signing.signatures import require_checked, sign_bundle
from coldchain_registry.store import Store

logger = logging.getLogger(__name__)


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


def commit(store: Store, folder: Path, key: str, signer: Signer, invocation: Invocation) -> ExportRecord:
    """Sign a checked bundle and store it. If another attempt committed the same key first, its record is returned."""
    manifest = Manifest.read(folder)
    if manifest.key != key or not manifest.name:
        raise VerificationFailed(f"{folder} was not built for the export {key}.")
    files = folder_digests(folder)
    write_provenance(folder, manifest, files, invocation)
    sign_bundle(folder, signer)
    record = ExportRecord(key=key, name=manifest.name, files=folder_digests(folder))
    require_checked(folder, record.files)
    store.upload(record.prefix, folder, record.files)
    stored = store.claim(exports.record_key(record.key), record.model_dump_json(indent=2).encode())
    return exports.parse_record(record.key, stored)


def register(registry: Registry, record: ExportRecord) -> Export:
    """Make MLflow show a committed export as exactly one version, linked to and from its source."""
    tracking, store = registry.tracking, registry.store
    bundle = verify_stored(registry, record)
    source, verdict = bundle.manifest.source, bundle.checks.verdict
    versions = registered_versions(registry, record.name, record.key, record.digest)
    canonical, *duplicates = versions or _create_version(registry, bundle)
    exports.require_agreement(canonical, record)
    for duplicate in duplicates:
        tracking.delete_version(duplicate)
    if source.name and source.version:
        try:
            for tag in (f"{exports.EXPORT_TAG}.{record.key[:12]}", exports.EXPORT_TAG):
                tracking.set_tag(source.name, source.version, tag, canonical.uri)
        except PermissionDenied:
            logger.warning("%s has no tag that links to its export: that needs EDIT on %s.", source.uri, source.name)
    return Export(
        name=record.name,
        version=canonical.number,
        key=record.key,
        uri=canonical.uri,
        source=source.uri,
        digest=record.digest,
        location=store.url(record.prefix),
        verdict=verdict,
    )


def registered_versions(registry: Registry, name: str, key: str, digest: str) -> list[Version]:
    """The canonical version of an export, then its duplicates. It only reads, and needs no record in the store."""
    return exports.by_bundle(registry.tracking.tagged(name, exports.KEY_TAG, key)).get(digest, [])


def version_tags(bundle: StoredBundle) -> dict[str, str]:
    source = bundle.manifest.source
    tags = {
        exports.KEY_TAG: bundle.record.key,
        exports.BUNDLE_TAG: bundle.record.digest,
        exports.VERDICT_TAG: bundle.checks.verdict,
        exports.SOURCE_TAG: source.uri,
        exports.SOURCE_DIGEST_TAG: source.digest,
    }
    return tags | ({exports.SOURCE_RUN_TAG: source.training.run_id} if source.training else {})


def _create_version(registry: Registry, bundle: StoredBundle) -> list[Version]:
    """Create a version unless a racer has, and return the export's versions."""
    from coldchain_registry.mlflow.export_runs import log_export_run  # MLflow takes seconds to import

    record, tags = bundle.record, version_tags(bundle)
    # An MLflow server refuses local paths, and loading from one writes into it, so a folder store registers a copy.
    location = registry.store.url(record.prefix)
    in_s3 = location.startswith("s3://")
    with tempfile.TemporaryDirectory(prefix="coldchain-") as scratch:
        folder = Path(scratch)
        wanted = {name: digest for name, digest in record.files.items() if name == REPORT_FILE or not in_s3}
        registry.store.download(record.prefix, folder, wanted)
        title, copies = f"{record.name} {record.key[:12]}", {} if in_s3 else {record.prefix: folder}
        run_id, artifacts = log_export_run(registry.tracking, title, tags, folder / REPORT_FILE, copies)
    if versions := registered_versions(registry, record.name, record.key, record.digest):  # made while we copied
        return versions
    description = (
        f"From {bundle.manifest.source.uri}. Equivalence check: {bundle.checks.verdict}. "
        f"Variants: {', '.join(bundle.manifest.variants)}. Signed by key {bundle.signed_by[:16]}. "
        f"The source run has {REPORT_FILE} among its artifacts."
    )
    source = location if in_s3 else f"{artifacts}/{record.prefix}"
    registry.tracking.create_version(record.name, source, run_id, tags, description)
    if not (versions := registered_versions(registry, record.name, record.key, record.digest)):
        raise Unavailable(f"MLflow does not show the version of {record.name} that it just created. Try again.")
    return versions
