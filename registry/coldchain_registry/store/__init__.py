"""The object store, which is the record of everything published."""

from pathlib import Path

from coldchain_registry.errors import UsageError
from coldchain_registry.store.base import MissingObject, S3Access, Store, StoredObject, in_parallel, name_segment
from coldchain_registry.store.folder import FolderStore

__all__ = [
    "FolderStore",
    "MissingObject",
    "S3Access",
    "Store",
    "StoredObject",
    "in_parallel",
    "name_segment",
    "open_store",
]


def open_store(location: str, access: S3Access | None = None, kms_key: str | None = None) -> Store:
    """Open `s3://bucket/prefix` or a folder. With `kms_key`, each write asks S3 to encrypt with that key."""
    if location.startswith("s3://"):
        from coldchain_registry.store.s3 import S3Store

        return S3Store(location, access or S3Access(), kms_key)
    if "://" in location:
        raise UsageError(f"The store {location!r} is neither s3://bucket/prefix nor a folder.")
    if kms_key:
        raise UsageError(f"store_kms_key is set, but the store {location} is a folder, which is not encrypted.")
    return FolderStore(Path(location))
