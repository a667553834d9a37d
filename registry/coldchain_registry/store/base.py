"""What a store must do, and the verified transfers built on that."""

import hashlib
import io
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from pydantic import Field

from coldchain_registry.bundle import Record
from coldchain_registry.bundle.digests import FileDigests, json_digest
from coldchain_registry.errors import VerificationFailed
from coldchain_registry.shortages import reporting_shortages
from coldchain_registry.store.progress import ReaderWithProgress, with_progress

CHUNK_BYTES = 1 << 20
MAX_DOCUMENT_BYTES = 64 << 20
_READERS = 8
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


class MissingObject(VerificationFailed):
    """An object that should be in the store is not."""


@dataclass(frozen=True)
class StoredObject:
    key: str
    size: int
    modified: datetime
    upload: str | None = None
    """Set for a multipart upload that was never finished, and so is no object yet."""


class S3Access(Record):
    """How to reach S3. For what is None, boto3 looks in its usual places."""

    endpoint_url: str | None = None
    region_name: str | None = None
    aws_access_key_id: str | None = None
    aws_secret_access_key: str | None = Field(default=None, repr=False)
    aws_session_token: str | None = Field(default=None, repr=False)
    verify: bool | str | None = None
    config: dict[str, Any] = Field(default={}, repr=False)
    """Arguments of botocore's `Config`."""
    session: Any = Field(default=None, repr=False, exclude=True)
    """A boto3 session to use in place of the keys, since it renews those of an assumed role."""


def safe_relative(path: str) -> str:
    """Return `path` if it stays inside whatever folder it is joined to."""
    if "\\" in path or "\0" in path or any(part in ("", ".", "..") for part in path.split("/")):
        raise VerificationFailed(f"The path {path!r} could lead outside its folder.")
    return path


def name_segment(name: str) -> str:
    """A model's name as one part of a key: readable, and distinct and harmless whatever the name holds."""
    readable = re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64]
    return f"{readable}.{json_digest(name)[:16]}"


def in_parallel(read: Callable[[_Item], _Result], items: Iterable[_Item]) -> list[_Result]:
    """Several reads at a time, since each costs a round trip. After a failure no more are started."""
    with ThreadPoolExecutor(_READERS) as pool:
        return list(pool.map(read, items))


class Store(ABC):
    """Keys to bytes. Nothing is ever overwritten: the only write is create-if-absent."""

    keeps_deleted = False
    """Whether a deletion has shown that the store keeps the bytes, as a versioned bucket does."""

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

    def unfinished(self) -> Sequence[StoredObject] | None:
        """Uploads that take up room and that no listing shows. None if we are not allowed to ask."""
        return ()

    def discard(self, stored: StoredObject) -> None:
        """Delete an object, or abort an unfinished upload."""
        self.delete(stored.key)

    def read(self, key: str) -> bytes | None:
        """A document, or None if there is none."""
        content = bytearray()
        try:
            for chunk in self.chunks(key):
                content += chunk
                if len(content) > MAX_DOCUMENT_BYTES:
                    raise VerificationFailed(f"{self.url(key)} is over the limit of {MAX_DOCUMENT_BYTES >> 20} MiB.")
        except MissingObject:
            return None
        return bytes(content)

    def read_verified(self, key: str, digest: str | None) -> bytes:
        """A document that must exist and have the SHA-256 `digest`."""
        if (content := self.read(key)) is None:
            raise MissingObject(f"{self.url(key)} is missing from the store.")
        if hashlib.sha256(content).hexdigest() != digest:
            raise VerificationFailed(f"{self.url(key)} was changed after it was stored.")
        return content

    def require_reachable(self) -> None:
        self.read("exports/none")

    def read_all(self, keys: Sequence[str]) -> Sequence[bytes | None]:
        return in_parallel(self.read, keys)

    def digest(self, key: str) -> str:
        hasher = hashlib.sha256()
        for chunk in with_progress(self.chunks(key), f"Verifying {key.rpartition('/')[2]}"):
            hasher.update(chunk)
        return hasher.hexdigest()

    def claim(self, key: str, content: bytes) -> bytes:
        """Create `key` if it is free, and return its content: ours, or the winner's."""
        return content if self.create(key, io.BytesIO(content)) else b"".join(self.chunks(key))

    def upload_file(self, key: str, path: Path, digest: str) -> None:
        """Store a file, and read it back to see that it has the promised digest."""
        with ReaderWithProgress(path, f"Uploading {path.name}") as content:
            self.create(key, content)
        if self.digest(key) != digest:
            raise VerificationFailed(f"{self.url(key)} does not hold the bytes that were meant for it.")

    def download_file(self, key: str, folder: Path, name: str, digest: str) -> None:
        """Fetch an object to `name` inside `folder`, refusing it if its digest differs."""
        path = folder / safe_relative(name)
        hasher = hashlib.sha256()
        with reporting_shortages(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("wb") as copy:
                for chunk in with_progress(self.chunks(key), f"Downloading {path.name}"):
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
