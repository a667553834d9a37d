"""What a store must do, and the verified transfers built on that."""

import hashlib
import io
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import BinaryIO

from coldchain_registry.digests import FileDigests
from coldchain_registry.errors import VerificationFailed

CHUNK_BYTES = 1 << 20


class MissingObject(VerificationFailed):
    """An object that should be in the store is not."""


@dataclass(frozen=True)
class StoredObject:
    key: str
    size: int
    modified: datetime


def safe_relative(path: str) -> str:
    """Return `path` if it stays inside whatever folder it is joined to."""
    if "\\" in path or "\0" in path or any(part in ("", ".", "..") for part in path.split("/")):
        raise VerificationFailed(f"The path {path!r} could lead outside its folder.")
    return path


class Store(ABC):
    """Keys to bytes. Nothing is ever overwritten: the only write is create-if-absent."""

    @abstractmethod
    def url(self, key: str) -> str: ...

    @abstractmethod
    def create(self, key: str, content: BinaryIO) -> bool:
        """Store `content` unless the key exists. False can also mean that our own resent write got there first."""

    @abstractmethod
    def chunks(self, key: str) -> Iterator[bytes]:
        """Stream an object, or raise `MissingObject`."""

    @abstractmethod
    def list(self, prefix: str) -> Iterator[StoredObject]:
        """Every object below `prefix/`, in no particular order."""

    @abstractmethod
    def delete(self, key: str) -> None: ...

    def read(self, key: str) -> bytes | None:
        try:
            return b"".join(self.chunks(key))
        except MissingObject:
            return None

    def digest(self, key: str) -> str:
        hasher = hashlib.sha256()
        for chunk in self.chunks(key):
            hasher.update(chunk)
        return hasher.hexdigest()

    def claim(self, key: str, content: bytes) -> bytes:
        """Create `key` if it is free, and return what stands there: ours, or the winner's."""
        return content if self.create(key, io.BytesIO(content)) else b"".join(self.chunks(key))

    def upload_file(self, key: str, path: Path, digest: str) -> None:
        """Store a file, and read it back to see that it has the promised digest."""
        with path.open("rb") as content:
            self.create(key, content)
        if self.digest(key) != digest:
            raise VerificationFailed(f"{self.url(key)} does not hold the bytes that were meant for it.")

    def download_file(self, key: str, folder: Path, name: str, digest: str) -> None:
        """Fetch an object to `name` inside `folder`, refusing it if its digest differs."""
        path = folder / safe_relative(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        hasher = hashlib.sha256()
        with path.open("wb") as copy:
            for chunk in self.chunks(key):
                hasher.update(chunk)
                copy.write(chunk)
        if hasher.hexdigest() != digest:
            raise VerificationFailed(f"{self.url(key)} was changed after it was stored.")

    def upload(self, prefix: str, folder: Path, files: FileDigests) -> None:
        for name, digest in files.items():
            self.upload_file(f"{prefix}/{name}", folder / name, digest)

    def download(self, prefix: str, folder: Path, files: FileDigests) -> None:
        for name, digest in files.items():
            self.download_file(f"{prefix}/{name}", folder, name, digest)

    def delete_below(self, prefix: str) -> None:
        for stored in tuple(self.list(prefix)):
            self.delete(stored.key)
