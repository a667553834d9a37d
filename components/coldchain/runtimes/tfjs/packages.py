"""Finding TF.js's npm packages, or installing them once into the user's cache."""

import json
import logging
import shutil
import subprocess
import tempfile
from pathlib import Path

from coldchain.config.job import Machine
from coldchain.config.requirements import TFJS_VERSION
from coldchain_registry.bundle.folders import cache_folder
from coldchain_registry.errors import MissingExtra, Unavailable
from coldchain_registry.shortages import raise_if_shortage

log = logging.getLogger(__name__)

_REQUIRED = tuple(f"@tensorflow/tfjs-{part}" for part in ("core", "converter", "backend-cpu"))
PINNED = tuple(f"{name}@{TFJS_VERSION}" for name in (*_REQUIRED, "@tensorflow/tfjs-backend-wasm"))
_INSTALL_SECONDS = 300


def tfjs_packages(machine: Machine) -> Path:
    """The `node_modules` folder that holds TF.js."""
    by_hand = f"npm install --prefix FOLDER {' '.join(PINNED)}"
    if given := machine.tfjs_packages:
        modules = given if given.name == "node_modules" else given / "node_modules"
        if wrong := [name for name in _REQUIRED if _version(modules / name) != TFJS_VERSION]:
            raise MissingExtra(f"tfjs_packages is {given}, which has no {wrong[0]} {TFJS_VERSION}. Run: {by_hand}")
        return modules
    folder = cache_folder() / f"tfjs-{TFJS_VERSION}"
    if not folder.exists():
        _install(folder, f"On a machine that can, run `{by_hand}`, and set tfjs_packages to that folder.")
    return folder / "node_modules"


def _version(package: Path) -> str | None:
    try:
        return str(json.loads((package / "package.json").read_bytes())["version"])
    except (OSError, ValueError, KeyError):
        return None


def _install(folder: Path, advice: str) -> None:
    """The folder appears whole or not at all, and of two that install at once the first wins."""
    if not (npm := shutil.which("npm")):
        raise MissingExtra(f"Cannot install TF.js, as there is no npm on the PATH. {advice}")
    log.info("Installing TF.js %s into %s", TFJS_VERSION, folder)
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            partial = Path(scratch, folder.name)
            partial.mkdir()
            flags = ["--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier", "--no-package-lock"]
            command = [npm, "install", *flags, "--loglevel=error", "--prefix", str(partial), *PINNED]
            subprocess.run(command, capture_output=True, text=True, check=True, timeout=_INSTALL_SECONDS)
            partial.rename(folder)
    except subprocess.SubprocessError as error:
        cause = (
            " ".join(error.stderr.split())[:300] if isinstance(error, subprocess.CalledProcessError) else "timed out"
        )
        raise Unavailable(f"npm could not install TF.js: {cause}\n  {advice}") from error
    except OSError as error:
        if not folder.exists():
            raise_if_shortage(error, folder)
            raise Unavailable(f"Cannot install TF.js into {folder}: {error.strerror}. {advice}") from error
