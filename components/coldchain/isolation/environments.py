"""Virtual environments that uv makes once, in the user's cache."""

import fcntl
import logging
import shutil
import subprocess
from collections.abc import Callable, Mapping
from pathlib import Path

from uv import find_uv_bin

from coldchain_registry.bundle.folders import cache_folder
from coldchain_registry.errors import ColdchainError, Unavailable, UsageError
from coldchain_registry.shortages import raise_if_shortage

log = logging.getLogger(__name__)

_WHOLE = "coldchain-complete"


class UvFailed(Unavailable):
    def __init__(self, status: int, output: str) -> None:
        super().__init__(output)
        self.status = status


def cached_environment(name: str, what: str, make: Callable[[Path], None]) -> Path:
    """The interpreter of the environment `name`. If that is absent or half made, `make` first makes it in its folder.

    Of several processes that need it at once, one makes it and the others wait.
    """
    folder = cache_folder() / name
    python = folder / "bin" / "python"

    def is_whole() -> bool:
        return (folder / _WHOLE).exists() and python.exists()

    try:
        if is_whole():  # asked without the lock, since a cache that was made beforehand may be read-only
            return python
        folder.parent.mkdir(parents=True, exist_ok=True)
        with folder.with_name(f"{name}.lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                log.info("Waiting for another process, which is making %s", what)
                fcntl.flock(lock, fcntl.LOCK_EX)
            if not is_whole():
                log.info("Making %s in %s, which is done once", what, folder)
                shutil.rmtree(folder, ignore_errors=True)
                _make_whole(folder, make)
    except UvFailed as error:
        raise Unavailable(f"Cannot make {what}. uv says:\n{error}") from error
    except OSError as error:
        raise_if_shortage(error, folder)
        raise UsageError(f"Cannot make {what} in {folder}: {error.strerror}. Set XDG_CACHE_HOME.") from error
    return python


def _make_whole(folder: Path, make: Callable[[Path], None]) -> None:
    try:
        make(folder)
    except ColdchainError:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    (folder / _WHOLE).touch()


def uv(*arguments: str | Path, folder: Path, variables: Mapping[str, str] | None = None) -> None:
    """Run uv in `folder`, and log its steps as progress."""
    command = [find_uv_bin(), "--color=never", "--no-progress", *arguments]
    lines = []
    with subprocess.Popen(
        command,
        cwd=folder,
        env=variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
    ) as process:
        for line in process.stdout or ():
            lines.append(f"  {line.rstrip()}")
            if line.startswith(("Downloading", "Prepared", "Installed")):
                log.info("%s", line.strip())
    if process.returncode:
        raise UvFailed(process.returncode, "\n".join(lines[-12:]))
