"""Python environments other than the tests' own, made with uv and kept in .tools/ from run to run."""

import fcntl
import hashlib
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
FOLDER = ROOT / ".tools" / "environments"

# MLflow 2.17 imports pkg_resources, and a name that SQLAlchemy 2.1 removed.
OLD_MLFLOW = ("mlflow==2.17.2", "setuptools<80", "sqlalchemy<2.1", "boto3")
OLD_MLFLOW_CLIENT = ("mlflow-skinny==2.17.2", "setuptools<80")
OLD_TENSORFLOW = ("tensorflow-cpu==2.15.1", *OLD_MLFLOW_CLIENT, "pandas")
# Each Airflow comes with the packages of its day, as it does for those who install it with its constraints.
AIRFLOWS = {
    "2.10": (
        "apache-airflow==2.10.5",
        "apache-airflow-providers-amazon",
        *OLD_MLFLOW_CLIENT,
        "--exclude-newer=2025-10-20",
    ),
    "3.0": ("apache-airflow==3.0.6", "--exclude-newer=2025-10-20"),
    "3.1": ("apache-airflow==3.1.8", "--exclude-newer=2026-03-20"),
    "3.2": ("apache-airflow==3.2.1", "--exclude-newer=2026-05-10"),
}


def environment(name, *packages, python=sys.executable):
    """The interpreter of an environment that has `packages`, which are arguments of `uv pip install`.

    It is made again when they change. If one is a folder of this repository, that is installed anew on each call.
    """
    digest = hashlib.sha256(repr([*map(str, packages), str(python)]).encode()).hexdigest()[:12]
    folder = FOLDER / f"{name}-{digest}"
    interpreter, whole = folder / "bin" / "python", folder / "whole"
    FOLDER.mkdir(parents=True, exist_ok=True)
    with (FOLDER / f"{folder.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # two test processes may get here at once
        if not whole.exists():
            _uv("venv", "--clear", "--python", python, folder)
            _uv("pip", "install", "--python", interpreter, *packages)
            whole.touch()
        elif ours := [package for package in packages if str(package).startswith(str(ROOT))]:
            _uv("pip", "install", "--python", interpreter, "--no-deps", "--reinstall", "--no-cache", *ours)
    return interpreter


def skinny(*extras):
    """coldchain-skinny from this repository, as a package for `environment`."""
    return f"{ROOT / 'skinny'}[{','.join(extras)}]" if extras else str(ROOT / "skinny")


def airflow_environment(version):
    return environment(f"airflow-{version}", skinny("airflow"), *AIRFLOWS[version])


def _uv(*arguments):
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *map(str, arguments)], check=True)
