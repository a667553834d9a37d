"""Writing an output folder so that a failure leaves nothing behind and harms nothing that was there."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from coldchain_registry.bundle import Checks, Manifest, own_outputs_file
from coldchain_registry.errors import ColdchainError, UsageError
from coldchain_registry.shortages import raise_if_shortage

_BUNDLE_FILES = {
    "manifest.json", "signature.json", "checks.json", "probes.npz", "state.npz", "report.html",
    "provenance.json", "model.sig", "MLmodel", "requirements.txt", "python_env.yaml", "conda.yaml", "code",
    "revocations.json",
}  # fmt: skip


def cache_folder() -> Path:
    """Where this user keeps what can be made again."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "coldchain").absolute()


@contextmanager
def bundle_folder(destination: Path) -> Iterator[Path]:
    """Yield an empty folder that becomes `destination` if the block succeeds.

    An earlier bundle there is replaced. A folder that holds anything else is refused before any work is done.
    """
    destination = destination.resolve()
    _require_replaceable(destination)
    nearest = next(parent for parent in destination.parents if parent.exists())
    try:
        scratch = tempfile.TemporaryDirectory(dir=nearest, prefix=".coldchain-")
    except OSError as error:
        raise_if_shortage(error, destination)
        raise UsageError(f"Cannot write {destination}: {error.strerror}.") from error
    with scratch:
        fresh = Path(scratch.name, "new")
        fresh.mkdir()
        yield fresh
        _require_replaceable(destination)
        destination.parent.mkdir(parents=True, exist_ok=True)
        if destination.exists():
            destination.rename(Path(scratch.name, "old"))
        fresh.rename(destination)


def _require_replaceable(destination: Path) -> None:
    if not destination.exists():
        return
    if not destination.is_dir() or destination == Path.cwd():
        raise UsageError(f"{destination} is a file or the working folder. Name a new folder for the bundle.")
    try:
        variants = set(Manifest.read(destination).variants)
        ours = {*_BUNDLE_FILES, *Checks.read(destination).files, *map(own_outputs_file, variants)}
    except ColdchainError:
        ours, variants = set(), set()
    for entry in destination.iterdir():
        for path in entry.rglob("*") if entry.name in variants else [entry]:
            if (name := path.relative_to(destination).as_posix()) not in ours:
                raise UsageError(f"{destination} holds {name}, which is not part of a bundle. Name a new folder.")
