"""Committed exports: the record under `exports/<key>`, its bundle, and the MLflow tags that point to them."""

import re
from pathlib import Path

from pydantic import ValidationError

from coldchain_registry.bundle import FORMAT_VERSION, Bundle, Record
from coldchain_registry.digests import FileDigests, json_digest
from coldchain_registry.errors import UsageError, VerificationFailed
from coldchain_registry.keys import TrustedKeys
from coldchain_registry.model_uri import EXPORT_SUFFIX, ModelUri
from coldchain_registry.signing import verify_bundle
from coldchain_registry.store import Store
from coldchain_registry.tracking import Tracking

KEY_TAG = "coldchain.key"
BUNDLE_TAG = "coldchain.bundle"
VERDICT_TAG = "coldchain.verdict"
SOURCE_TAG = "coldchain.source"
SOURCE_DIGEST_TAG = "coldchain.source_digest"
SOURCE_RUN_TAG = "coldchain.source_run"
EXPORT_TAG = "coldchain.export"
"""On a source version: its latest export. `coldchain.export.<start of key>` keeps each one."""


class ExportRecord(Record):
    """The commit of an export. Creating it is what publishes the bundle."""

    format_version: int = FORMAT_VERSION
    key: str
    name: str
    files: FileDigests

    @property
    def digest(self) -> str:
        """The bundle's digest: that of its file names and their digests, the signature included."""
        return json_digest(self.files)

    @property
    def prefix(self) -> str:
        return f"bundles/{self.digest}"


def record_key(key: str) -> str:
    if not re.fullmatch(r"[0-9a-f]{64}", key):
        raise VerificationFailed(f"{key!r} is not an export key.")
    return f"exports/{key}"


def parse_record(key: str, content: bytes) -> ExportRecord:
    try:
        record = ExportRecord.model_validate_json(content)
    except ValidationError as error:
        raise VerificationFailed(f"The store's record of export {key} is damaged.") from error
    if record.key != key:
        raise VerificationFailed(f"The store's record of export {key} is that of another export, {record.key}.")
    return record


def read_record(store: Store, key: str) -> ExportRecord | None:
    content = store.read(record_key(key))
    return None if content is None else parse_record(key, content)


def fetch_bundle(store: Store, record: ExportRecord, trusted: TrustedKeys, folder: Path) -> Bundle:
    """Download a bundle, verify it, and see that the signed manifest is the one that was asked for."""
    store.download(record.prefix, folder, record.files)
    bundle = verify_bundle(folder, trusted)
    if (bundle.manifest.name, bundle.manifest.key) != (record.name, record.key):
        raise VerificationFailed(
            f"{store.url(record.prefix)} is validly signed, but as export {bundle.manifest.key} of "
            f"{bundle.manifest.name}. It stands in the place of export {record.key} of {record.name}."
        )
    return bundle


def find_record(tracking: Tracking, store: Store, uri: ModelUri) -> ExportRecord:
    """The committed export that a registered version stands for."""
    version = tracking.resolve(uri)
    if KEY_TAG not in version.tags:
        raise UsageError(f"{uri} is not a Coldchain export. Its exports are versions of {uri.name}{EXPORT_SUFFIX}.")
    record = read_record(store, version.tags[KEY_TAG])
    if record is None:
        raise VerificationFailed(f"{version.uri} has no bundle in the store {store.url('')}.")
    if (record.name, record.digest) != (version.name, version.tags.get(BUNDLE_TAG)):
        raise VerificationFailed(f"MLflow and the store disagree on which bundle {version.uri} is.")
    return record
