"""Saying how far the transfer of a large file has come."""

import io
import logging
from collections.abc import Iterable, Iterator
from pathlib import Path

log = logging.getLogger(__name__)

STEP_BYTES = 250_000_000


def with_progress(chunks: Iterable[bytes], what: str) -> Iterator[bytes]:
    done = 0
    for chunk in chunks:
        _report(what, done, done := done + len(chunk))
        yield chunk


class ReaderWithProgress(io.BufferedReader):
    """A file that is open for reading."""

    def __init__(self, path: Path, what: str) -> None:
        super().__init__(io.FileIO(path))
        self._what, self._of = what, f" of {path.stat().st_size / 1e6:,.0f}"

    def read(self, size: int | None = -1, /) -> bytes:
        before, content = self.tell(), super().read(size)
        _report(self._what, before, before + len(content), self._of)
        return content


def _report(what: str, before: int, done: int, of: str = "") -> None:
    if done // STEP_BYTES > before // STEP_BYTES:
        log.info("%s: %s%s MB", what, f"{done / 1e6:,.0f}", of)
