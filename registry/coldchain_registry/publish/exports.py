"""Committed exports: the record under `exports/<key>`, its bundle, and the MLflow tags that point to them."""

import re
from collections.abc import Iterable, Iterator

from pydantic import ValidationError

from coldchain_registry.bundle import FORMAT_VERSION, Record
from coldchain_registry.bundle.digests import FileDigests, json_digest
from coldchain_registry.errors import UsageError, VerificationFailed
from coldchain_registry.mlflow.entities import Version
from coldchain_registry.mlflow.model_uri import EXPORT_SUFFIX
from coldchain_registry.store import Store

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


def all_records(store: Store) -> Iterator[ExportRecord | VerificationFailed]:
    """Every committed export, or what is wrong with its record."""
    keys = sorted(item.key for item in store.list("exports"))
    for key, content in zip(keys, store.read_all(keys), strict=True):
        try:
            yield parse_record(key.removeprefix("exports/"), content or b"")
        except VerificationFailed as error:
            yield error


def valid_records(store: Store) -> list[ExportRecord]:
    return [record for record in all_records(store) if isinstance(record, ExportRecord)]


def version_record(store: Store, version: Version) -> ExportRecord:
    """The committed export that a registered version points to."""
    if KEY_TAG not in version.tags:
        if version.name.endswith(EXPORT_SUFFIX):
            raise VerificationFailed(f"{version.uri} has no bundle: Coldchain did not register it.")
        raise UsageError(
            f"{version.uri} is not a Coldchain export. Its exports are versions of {version.name}{EXPORT_SUFFIX}."
        )
    record = read_record(store, version.tags[KEY_TAG])
    if record is None:
        raise VerificationFailed(f"{version.uri} has no bundle in the store {store.url('')}.")
    require_agreement(version, record)
    return record


def require_agreement(version: Version, record: ExportRecord) -> None:
    if (version.name, version.tags.get(BUNDLE_TAG), registered_bundle(version)) != (record.name, *[record.digest] * 2):
        raise VerificationFailed(f"MLflow and the store disagree on which bundle {version.uri} is.")


def registered_bundle(version: Version) -> str | None:
    """The digest that an export's location ends in. Unlike a tag, a location cannot be edited through MLflow."""
    match = re.search(r"/bundles/([0-9a-f]{64})$", version.source)
    return match[1] if match and KEY_TAG in version.tags else None


def by_bundle(versions: Iterable[Version]) -> dict[str, list[Version]]:
    """A model's versions by the bundle that they point to. The first of each is canonical, and the rest duplicates."""
    groups: dict[str, list[Version]] = {}
    for version in versions:
        if digest := registered_bundle(version):
            groups.setdefault(digest, []).append(version)
    return groups
