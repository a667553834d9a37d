"""The default MLflow database and signing key, created so that racers and kills cannot leave half of one."""

import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from coldchain_registry.errors import Unavailable
from coldchain_registry.shortages import reporting_shortages

_CREATE_TABLES = """
import sys
from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore
SqlAlchemyStore(sys.argv[1], sys.argv[2])
"""


def create_database(path: Path, artifact_root: Path) -> None:
    """Create an MLflow SQLite database unless it exists."""
    if path.exists():
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        fresh = Path(scratch, path.name)
        # In a process of its own, because MLflow keeps its connections open for as long as the process lives.
        command = [sys.executable, "-c", _CREATE_TABLES, f"sqlite:///{fresh}", str(artifact_root)]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode:
            raise Unavailable(f"Cannot create the MLflow database {path}: {done.stderr.strip()[-300:]}")
        _link(fresh, path)


def create_file(path: Path, content: bytes, mode: int = 0o644) -> None:
    """Create a whole file unless there is one."""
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
