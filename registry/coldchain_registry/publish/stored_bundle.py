"""Verifying a bundle where it lies in the store: every byte is hashed once, and none is written to disk."""

import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from coldchain_registry.bundle import REVOCATIONS_FILE, SIGNATURE_FILE, Bundle, Checks, Contract, Manifest
from coldchain_registry.bundle.digests import FileDigests, differences, folder_digests, json_digest
from coldchain_registry.errors import Refused, VerificationFailed, require_no_problems
from coldchain_registry.mlflow.entities import Source, Version
from coldchain_registry.publish.exports import ExportRecord, read_record
from coldchain_registry.publish.registry import Registry
from coldchain_registry.signing.signatures import claimed_signer, signed_files, verify_bundle
from coldchain_registry.signing.statements import statement_file
from coldchain_registry.signing.trust import Trust
from coldchain_registry.store import Store


@dataclass(frozen=True)
class StoredBundle:
    """What a trusted key signed about an export."""

    record: ExportRecord
    manifest: Manifest
    contract: Contract
    checks: Checks
    signed_by: str


def read_file(store: Store, record: ExportRecord, name: str) -> bytes:
    """One document of a bundle, if it is as the record lists it."""
    return store.read_verified(f"{record.prefix}/{name}", record.files.get(name))


def named_signer(store: Store, record: ExportRecord) -> str:
    """The id of the key that an export names. The signature is not verified."""
    return claimed_signer(read_file(store, record, SIGNATURE_FILE))


def is_disowned(store: Store, trust: Trust, record: ExportRecord) -> bool:
    """Whether an export names a revoked key, and is not among those that stay good."""
    with suppress(VerificationFailed):  # reading it will say what is damaged
        return bool(trust.revoked) and trust.disowns(named_signer(store, record), record.digest)
    return False


def usable_key(store: Store, trust: Trust, key: str) -> str:
    """An export's key. If a disowned export has taken that for good, the next of a series that every worker derives."""
    while trust.revoked and (record := read_record(store, key)) and is_disowned(store, trust, record):
        key = json_digest({"after": record.digest, "key": key})
    return key


def read_manifest(store: Store, record: ExportRecord) -> Manifest:
    """The manifest that the record lists. Nothing has shown yet that it was signed."""
    try:
        return Manifest.model_validate_json(read_file(store, record, Manifest.file_name))
    except ValidationError as error:
        raise VerificationFailed(f"The manifest of {store.url(record.prefix)} is damaged.") from error


def read_signed(registry: Registry, record: ExportRecord) -> StoredBundle:
    """Verify that the record lists what was signed as this export, and read its documents but no model file."""
    store, where = registry.store, registry.store.url(record.prefix)
    signer, signed = signed_files(read_file(store, record, SIGNATURE_FILE), registry.trusted, record.digest, where)
    problems = differences(signed | {SIGNATURE_FILE: record.files[SIGNATURE_FILE]}, record.files)
    require_no_problems(f"{where} is not what was signed:", problems)
    manifest = read_manifest(store, record)
    if (manifest.name, manifest.key) != (record.name, record.key):
        raise VerificationFailed(
            f"{where} is validly signed, but as export {manifest.key} of {manifest.name}. "
            f"It is stored in the place of export {record.key} of {record.name}."
        )
    contract = Contract.model_validate_json(read_file(store, record, Contract.file_name))
    checks = Checks.model_validate_json(read_file(store, record, Checks.file_name))
    return StoredBundle(record, manifest, contract, checks, signer)


def stored_digests(store: Store, prefix: str) -> FileDigests:
    """The digests of what is really below a prefix."""
    found = {}
    for item in store.list(prefix):
        name = item.key.removeprefix(f"{prefix}/")
        found[name] = "unreadable"
        with suppress(VerificationFailed):  # a link, or a name that no bundle could hold
            found[name] = store.digest(item.key)
    return found


def verify_stored(registry: Registry, record: ExportRecord) -> StoredBundle:
    """Verify the signature and every file."""
    _require_files(registry.store, record, stored_digests(registry.store, record.prefix))
    return read_signed(registry, record)


def fetch_bundle(registry: Registry, record: ExportRecord, folder: Path) -> Bundle:
    """Download a bundle, verify it, and see that the signed manifest is the one that was asked for."""
    store = registry.store
    signer = read_signed(registry, record).signed_by  # before any name in the record is used as a path
    names = [item.key.removeprefix(f"{record.prefix}/") for item in store.list(record.prefix)]
    _require_files(store, record, {name: record.files.get(name, "added") for name in names})
    store.download(record.prefix, folder, record.files)
    if signer in registry.trusted.revoked:  # so that it verifies offline, with the newer key alone
        (folder / REVOCATIONS_FILE).write_bytes(statement_file(registry.trusted.statements))
    return verify_bundle(folder, registry.trusted)


def registered_digests(registry: Registry, source: Source) -> FileDigests:
    """The digests of the files that MLflow hands out for a version or a logged model."""
    with tempfile.TemporaryDirectory(prefix="coldchain-") as scratch:
        try:
            registry.tracking.download(source, Path(scratch, "model"))
        except Refused:
            return {}
        return folder_digests(Path(scratch, "model"))


def copy_differences(registry: Registry, version: Version, record: ExportRecord) -> list[str]:
    """How MLflow's copy differs from the bundle, if the version points at a copy."""
    if version.source == registry.store.url(record.prefix):
        return []
    return differences(record.files, registered_digests(registry, version))


def _require_files(store: Store, record: ExportRecord, found: FileDigests) -> None:
    require_no_problems(f"{store.url(record.prefix)} is not what was published:", differences(record.files, found))
