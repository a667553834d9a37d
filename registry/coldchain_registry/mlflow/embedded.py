"""The default MLflow database and signing key, created so that racers and kills cannot leave half of one."""

import tempfile
from contextlib import suppress
from pathlib import Path

from coldchain_registry.mlflow.private import create_tables
from coldchain_registry.shortages import reporting_shortages


def create_database(path: Path, artifact_root: Path) -> None:
    """Create an MLflow SQLite database unless it exists."""
    if path.exists():
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        fresh = Path(scratch, path.name)
        create_tables(f"sqlite:///{fresh}", str(artifact_root))
        _link(fresh, path)


def create_file(path: Path, content: bytes, mode: int = 0o644) -> None:
    """Create a file atomically, unless it exists."""
    if path.exists():
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with reporting_shortages(path), tempfile.NamedTemporaryFile(dir=path.parent) as fresh:
        fresh.write(content)
        fresh.flush()
        Path(fresh.name).chmod(mode)
        _link(Path(fresh.name), path)


def _link(fresh: Path, path: Path) -> None:
    with suppress(FileExistsError):  # a racer's is as good as ours
        path.hardlink_to(fresh)
