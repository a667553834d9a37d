"""Finding a Python interpreter, and the versions of what is installed in it, without importing any of that."""

import json
import platform
import shutil
import subprocess
from collections.abc import Callable
from importlib import metadata
from pathlib import Path

from coldchain.isolation.variables import child_environment
from coldchain_registry.errors import Unavailable, UsageError

Versions = Callable[[str], str | None]
"""The installed version of a package, or None. That of `python` is its series, such as 3.11."""

_SECONDS = 120
_LIST_PACKAGES = """
import json, re, sys
sys.path[:] = filter(None, sys.path)
from importlib import metadata
found = [item.metadata for item in metadata.distributions()][::-1]
packages = {re.sub("[-_.]+", "-", item["Name"]).lower(): item["Version"] for item in found if item and "Name" in item}
print("\\n" + json.dumps(dict(packages, python="%d.%d" % sys.version_info[:2])))
"""


def installed_here(package: str) -> str | None:
    if package == "python":
        return ".".join(platform.python_version_tuple()[:2])
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def installed_in(python: Path, role: str) -> Versions:
    """Ask another interpreter. `role` is what it is to the user, such as "The builder"."""
    command = [str(python), "-c", _LIST_PACKAGES]
    try:
        done = subprocess.run(
            command, env=child_environment(python), input=b"", capture_output=True, check=False, timeout=_SECONDS
        )
    except OSError as error:
        raise UsageError(f"{role} {python} cannot be run: {error.strerror}.") from error
    except subprocess.TimeoutExpired as error:
        raise Unavailable(f"{role} {python} did not start within {_SECONDS} s.") from error
    try:
        packages: dict[str, str] = dict(json.loads(done.stdout.splitlines()[-1]))
    except (ValueError, TypeError, IndexError) as error:
        said = " ".join(done.stderr.decode(errors="replace").split())[-200:]
        raise UsageError(f"{role} {python} is not a working Python, 3.8 or later. {said}".strip()) from error
    return packages.get


def distribution(versions: Versions = installed_here) -> str:
    """The name that Coldchain is installed by."""
    return "coldchain-skinny" if versions("coldchain-skinny") and not versions("coldchain") else "coldchain"


def coldchain_version(versions: Versions = installed_here) -> str | None:
    return versions(distribution(versions))


def find_interpreter(given: str, role: str) -> Path:
    """A path, a command on the PATH or a virtual environment's folder. No link is followed: that would leave it."""
    path = Path(shutil.which(given) or given).expanduser().absolute()
    path = path / "bin" / "python" if path.is_dir() else path
    if not path.exists():
        raise UsageError(f"{role} {given} does not exist. Name a Python interpreter, such as .venv/bin/python.")
    return path


def starting_at(folder: Path, given: str) -> str:
    """An interpreter that a file in `folder` names. A word with no slash is a command or a keyword, and stays."""
    return str(folder / Path(given).expanduser()) if "/" in given else given
