"""The store's copy of each source that was exported, named by its content."""

import json
from pathlib import Path

from coldchain_registry.bundle.digests import FileDigests, json_digest
from coldchain_registry.errors import VerificationFailed
from coldchain_registry.mlflow.wrappers import wrapper_among
from coldchain_registry.store import Store


def keep_source(store: Store, folder: Path, files: FileDigests) -> None:
    """Store `sources/<digest>/...`, then the list `sources/<digest>.json`, which says that the copy is whole."""
    prefix = f"sources/{json_digest(files)}"
    if store.read(f"{prefix}.json") is None:
        store.upload(prefix, folder, files)
        store.claim(f"{prefix}.json", json.dumps(files, indent=2).encode())


def fetch_source(store: Store, digest: str, folder: Path) -> None:
    store.download(f"sources/{digest}", folder, source_files(store, digest))


def kept_wrapper(store: Store, digest: str) -> str | None:
    """What kind of wrapper a kept source is. None if it is none, or if the copy is too damaged to tell."""
    try:
        return wrapper_among(source_files(store, digest), lambda name: store.read(f"sources/{digest}/{name}"))
    except VerificationFailed:
        return None


def source_files(store: Store, digest: str) -> FileDigests:
    key = f"sources/{digest}.json"
    try:
        files = json.loads(b"".join(store.chunks(key)))
    except ValueError:
        files = None
    if json_digest(files) != digest:
        raise VerificationFailed(f"{store.url(key)} was changed after it was stored.")
    return dict(files)
