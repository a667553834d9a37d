"""Finding the servers' programs, or installing them from conda-forge into .tools/."""

import fcntl
import os
import shutil
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]
TOOLS = ROOT / ".tools" / "servers"
_PACKAGES = {
    "postgres": "postgresql",
    "redis-server": "redis-server",
    "weed": "seaweedfs>=4.18",
    "docker-compose": "docker-compose>=2.20",
}


def find_programs():
    """Each program's path. The one in .tools/ comes first, then the one on the PATH, then Debian's PostgreSQL."""
    TOOLS.parent.mkdir(exist_ok=True)
    with (TOOLS.parent / "servers.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # two test processes may get here at once
        return _find_or_install()


def _find_or_install():
    folders = [TOOLS / "bin", *os.get_exec_path(), *sorted(Path("/usr/lib/postgresql").glob("*/bin"))]
    search = os.pathsep.join(map(str, folders))
    if missing := [package for name, package in _PACKAGES.items() if not shutil.which(name, path=search)]:
        installer = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
        if installer is None:
            raise RuntimeError(
                f"Put these on the PATH, or install micromamba to have them fetched: {', '.join(missing)}"
            )
        verb = "install" if (TOOLS / "conda-meta").exists() else "create"
        channel = ["--override-channels", "--channel", "conda-forge"]
        subprocess.run([installer, verb, "--yes", "--quiet", "--prefix", TOOLS, *channel, *missing], check=True)
    return {name: Path(shutil.which(name, path=search)).resolve() for name in _PACKAGES}


def open_to_all(program, folder):
    """`program`, or if it is below a private folder such as /root, the same in a copy of its installation."""
    if all(parent.stat().st_mode & 0o001 for parent in program.parents):
        return program
    shutil.copytree(program.parents[1], folder, symlinks=True, ignore=shutil.ignore_patterns("weed", "docker*"))
    return folder / "bin" / program.name
