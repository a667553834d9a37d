"""Which interpreter the builder is: ours, one that the settings name, or one that is made from pinned versions."""

import shutil
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import coldchain
import coldchain_registry
from coldchain.config.job import Machine
from coldchain.isolation import ChildDidNotStart
from coldchain.isolation.environments import cached_environment, uv
from coldchain.isolation.interpreters import (
    Versions,
    coldchain_version,
    distribution,
    find_interpreter,
    installed_here,
    installed_in,
)
from coldchain_registry.bundle.digests import file_digest, json_digest
from coldchain_registry.bundle.folders import cache_folder
from coldchain_registry.errors import MissingExtra, UsageError

AUTO = "auto"
PINS = Path(__file__).with_name("requirements.txt")
_ROLE = "The builder"
_PACKAGES = [Path(package.__path__[0]) for package in (coldchain, coldchain_registry)]


class Builder(NamedTuple):
    python: Path | None
    """None if it is our own interpreter."""
    versions: Versions


def find_builder(machine: Machine) -> Builder:
    """The builder, which is made first if it is automatic and new. Raises `UsageError` unless it has our Coldchain."""
    if _is_automatic(machine):
        python = cached_environment(_automatic_name(), "the builder", _make)
    elif machine.builder is None or (python := find_interpreter(machine.builder, _ROLE)) == Path(sys.executable):
        return Builder(None, installed_here)
    versions = installed_in(python, _ROLE)
    if (theirs := coldchain_version(versions)) != (ours := coldchain_version()):
        has = f"Coldchain {theirs}" if theirs else "no Coldchain"
        raise UsageError(f"{_ROLE} {python} has {has}, and this is Coldchain {ours}.\n  {_advice(python)}")
    return Builder(python, versions)


def is_waiting_to_be_made(machine: Machine) -> bool:
    """Whether nobody asked for a builder and there is none yet, as on a server that only loads models."""
    return not machine.builder and _is_automatic(machine) and not (cache_folder() / _automatic_name()).exists()


@contextmanager
def naming_builder(python: Path | None) -> Iterator[None]:
    """Say that a package is missing in the builder, if that is not the environment that the user works in."""
    try:
        yield
    except (MissingExtra, ChildDidNotStart) as error:
        if python is None:
            raise
        raise MissingExtra(f"In the builder {python}: {error}\n  {_advice(python)}") from error


def _is_automatic(machine: Machine) -> bool:
    """Whether the builder is made for us, as it is by default for coldchain-skinny."""
    return machine.builder == AUTO or (not machine.builder and distribution() != "coldchain")


def _automatic_name() -> str:
    """The automatic builder's folder in the cache. It holds a copy of our code, so other code gets another."""
    files = [(file.relative_to(package.parent), file) for package in _PACKAGES for file in package.rglob("*.*")]
    code = {str(name): file_digest(file) for name, file in files if "__pycache__" not in name.parts}
    return f"builder-{coldchain_version()}-{json_digest([installed_here('python'), sorted(code.items())])[:12]}"


def _make(folder: Path) -> None:
    uv("venv", "--no-project", "--python", sys.executable, folder, folder=folder.parent)
    uv("pip", "install", "--python", folder, "--requirement", PINS, folder=folder)
    # Coldchain itself is copied, since an index may hold something else under its name.
    site = Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))
    for package in _PACKAGES:
        shutil.copytree(package, site / package.name, ignore=shutil.ignore_patterns("__pycache__"))
    (record := site / f"coldchain-{coldchain_version()}.dist-info").mkdir()
    fields = f"Metadata-Version: 2.1\nName: coldchain\nVersion: {coldchain_version()}\n"
    (record / "METADATA").write_text(fields, encoding="utf-8")


def _advice(python: Path) -> str:
    if python.is_relative_to(cache_folder()):
        return f"Delete {python.parents[1]}, and it is made again."
    return f'It needs coldchain {coldchain_version()} with the extras of your targets. Or set builder = "{AUTO}".'
