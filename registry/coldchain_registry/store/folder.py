"""A store in a local folder. A hard link makes create-if-absent atomic."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import BinaryIO

from coldchain_registry.errors import Unavailable
from coldchain_registry.store.base import CHUNK_BYTES, MissingObject, Store, StoredObject, safe_relative


class FolderStore(Store):
    def __init__(self, root: Path, title: str = "store") -> None:
        self.root, self.title = root.resolve(), title

    def url(self, key: str) -> str:
        return str(self.root / key)

    def create(self, key: str, content: BinaryIO) -> bool:
        path = self.root / safe_relative(key)
        if path.exists():
            return False
        partial = self.root / "staging" / f"{uuid.uuid4().hex}.partial"
        try:
            partial.parent.mkdir(parents=True, exist_ok=True)
            with partial.open("wb") as copy:
                shutil.copyfileobj(content, copy, CHUNK_BYTES)
                copy.flush()
                os.fsync(copy.fileno())
            path.parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileExistsError):
                path.hardlink_to(partial)
                return True
            return False
        except OSError as error:
            raise Unavailable(f"Cannot write to the {self.title} {self.root}: {error.strerror}.") from error
        finally:
            with suppress(OSError):
                partial.unlink()

    def chunks(self, key: str) -> Iterator[bytes]:
        try:
            with (self.root / safe_relative(key)).open("rb") as stream:
                while chunk := stream.read(CHUNK_BYTES):
                    yield chunk
        except (FileNotFoundError, IsADirectoryError, NotADirectoryError) as error:
            raise MissingObject(f"{self.url(key)} is missing from the {self.title}.") from error
        except OSError as error:
            raise Unavailable(f"Cannot read from the {self.title} {self.root}: {error.strerror}.") from error

    def list(self, prefix: str) -> Iterator[StoredObject]:
        for folder, folders, names in os.walk(self.root / safe_relative(prefix), onerror=self._unlisted):
            # A link is listed as the object that it replaces, so that an audit meets it.
            for name in names + [name for name in folders if Path(folder, name).is_symlink()]:
                path = Path(folder, name)
                with suppress(FileNotFoundError):  # another process may be deleting its staging files
                    status = path.lstat()
                    modified = datetime.fromtimestamp(status.st_mtime, UTC)
                    yield StoredObject(path.relative_to(self.root).as_posix(), status.st_size, modified)

    def _unlisted(self, error: OSError) -> None:
        """Raise for a folder that cannot be read, which would otherwise look empty."""
        if not isinstance(error, FileNotFoundError | NotADirectoryError):
            raise Unavailable(f"Cannot list {error.filename} in the {self.title}: {error.strerror}.") from error

    def delete(self, key: str) -> None:
        try:
            (self.root / safe_relative(key)).unlink(missing_ok=True)
        except OSError as error:
            raise Unavailable(f"Cannot delete {self.url(key)}: {error.strerror}.") from error
        with suppress(OSError):  # stops at the first folder that still holds something
            for parent in Path(key).parents[:-2]:
                (self.root / parent).rmdir()
