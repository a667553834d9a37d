"""One model's folder at a destination, on disk or in S3, written so that a server never meets half a version."""

import os
import re
import shutil
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from coldchain_registry.bundle.digests import FileDigests
from coldchain_registry.errors import Unavailable, UsageError
from coldchain_registry.publish.stored_bundle import stored_digests
from coldchain_registry.store import FolderStore, MissingObject, S3Access, Store
from coldchain_registry.store.progress import ReaderWithProgress

_TITLE = "destination"
_SCRATCH = re.compile(r"\.coldchain-(?P<number>[0-9]+)-[0-9a-f]{32}")


class Place(ABC):
    """`TO/NAME`. It is read as a store is."""

    def __init__(self, store: Store, name: str) -> None:
        if re.search(r"^\.|[/\\\0]", name):
            raise UsageError(f"A model server cannot have a folder named {name!r}. Give the model another name.")
        self.store, self.name = store, name

    def url(self, path: object) -> str:
        return self.store.url(f"{self.name}/{path}")

    def versions(self) -> dict[str, int]:
        """The folders that a server takes for versions, lowest first. An empty one counts."""
        numbers = {name: int(name) for name in self._folders() if re.fullmatch(r"[0-9]{1,18}", name)}
        return dict(sorted(numbers.items(), key=lambda item: item[1]))

    def version_digests(self, number: int) -> FileDigests:
        return stored_digests(self.store, f"{self.name}/{number}")

    def shared_digests(self, names: Iterable[str]) -> FileDigests:
        found = {}
        for name in names:
            with suppress(MissingObject):
                found[name] = self.store.digest(f"{self.name}/{name}")
        return found

    def read_shared(self, name: str) -> bytes | None:
        return self.store.read(f"{self.name}/{name}")

    def remove_shared(self, name: str) -> None:
        self.store.delete(f"{self.name}/{name}")

    @abstractmethod
    def _folders(self) -> Iterable[str]: ...

    @abstractmethod
    def add_version(self, number: int, folder: Path, names: Sequence[str]) -> bool:
        """Copy files from `folder`, in the order given. False if a later version made it needless."""

    @abstractmethod
    def replace_shared(self, number: int, name: str, content: bytes) -> None:
        """Write a file beside the versions, in one step, on behalf of version `number`."""

    @abstractmethod
    def remove_version(self, number: int) -> None: ...

    @abstractmethod
    def sweep(self, up_to: int) -> None:
        """Remove what interrupted writers of versions up to this one have left."""


class FolderPlace(Place):
    """A version is written under a hidden name that is no number, and then renamed."""

    def __init__(self, to: str, name: str) -> None:
        super().__init__(FolderStore(Path(to), _TITLE), name)
        self.root = Path(to, name)

    def _folders(self) -> Iterable[str]:
        with self._translated(), suppress(FileNotFoundError):
            return [path.name for path in self.root.iterdir() if path.is_dir()]
        return []

    def add_version(self, number: int, folder: Path, names: Sequence[str]) -> bool:
        target = self.root / str(number)
        with self._scratch(number) as scratch:
            for name in names:
                if "/" in name:  # not with parents, which would bring back a scratch folder that was swept
                    (scratch / name).parent.mkdir(exist_ok=True)
                with ReaderWithProgress(folder / name, f"Copying {name}") as original, _synced(scratch / name) as copy:
                    shutil.copyfileobj(original, copy)
            try:
                scratch.rename(target)
            except OSError:
                if not target.is_dir():  # else another writer has finished the same claim
                    raise
        return target.is_dir()

    def replace_shared(self, number: int, name: str, content: bytes) -> None:
        with self._scratch(number) as scratch:
            with _synced(scratch / "file") as copy:
                copy.write(content)
            (self.root / name).parent.mkdir(exist_ok=True)
            (scratch / "file").replace(self.root / name)

    def remove_version(self, number: int) -> None:
        self._remove(self.root / str(number))

    def sweep(self, up_to: int) -> None:
        for name in self._folders():
            if (match := _SCRATCH.fullmatch(name)) and int(match["number"]) <= up_to:
                self._remove(self.root / name)

    def _remove(self, path: Path) -> None:
        """Rename first, so that nobody finds or publishes a folder that has lost some of its files."""
        with self._translated(), suppress(FileNotFoundError):
            shutil.rmtree(path.rename(self._hidden(0)), ignore_errors=True)

    def _hidden(self, number: int) -> Path:
        return self.root / f".coldchain-{number}-{uuid.uuid4().hex}"

    @contextmanager
    def _scratch(self, number: int) -> Iterator[Path]:
        """Unlike a temporary folder it has the usual permissions, since a server runs as another user."""
        scratch = self._hidden(number)
        with self._translated():
            scratch.mkdir(parents=True)
            try:
                yield scratch
            except FileNotFoundError:
                if scratch.exists():  # else a writer that has finished this version, or a later one, swept it
                    raise
            finally:
                shutil.rmtree(scratch, ignore_errors=True)

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise Unavailable(f"Cannot use the folder {self.root}: {error.strerror}.") from error


class BucketPlace(Place):
    """S3 cannot write two objects at once. The model goes first, so a version loads once it shows.

    Weights that are in files of their own go before that, so that a server never finds a model without them.
    """

    def __init__(self, to: str, name: str, access: S3Access) -> None:
        from coldchain_registry.store.s3 import S3Store  # only those who use AWS wait for boto3's import

        self.bucket = S3Store(to, access, title=_TITLE)
        super().__init__(self.bucket, name)

    def _folders(self) -> Iterable[str]:
        return self.bucket.folders(self.name)

    def add_version(self, number: int, folder: Path, names: Sequence[str]) -> bool:
        for name in names:
            with ReaderWithProgress(folder / name, f"Uploading {name}") as content:
                self.bucket.create(f"{self.name}/{number}/{name}", content)
        return True

    def replace_shared(self, number: int, name: str, content: bytes) -> None:
        self.bucket.replace(f"{self.name}/{name}", content)

    def remove_version(self, number: int) -> None:
        for item in sorted(self.bucket.list(f"{self.name}/{number}"), key=lambda item: -item.key.count("/")):
            self.bucket.delete(item.key)

    def sweep(self, up_to: int) -> None:
        """An unfinished upload is no object. A lifecycle rule removes those."""


def open_place(to: str, name: str, access: S3Access) -> Place:
    return BucketPlace(to, name, access) if to.startswith("s3://") else FolderPlace(to, name)


@contextmanager
def _synced(path: Path) -> Iterator[BinaryIO]:
    with path.open("wb") as stream:
        yield stream
        stream.flush()
        os.fsync(stream.fileno())
