"""The way into the compiler. TensorFlow is imported when one of these functions is called, and not before."""

import gc
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, TypeVar

from coldchain.builder.interpreter import find_builder, naming_builder
from coldchain.config import job
from coldchain.config.job import Machine, Work
from coldchain.config.recipe import Recipe
from coldchain.config.requirements import reporting_missing_frameworks
from coldchain.isolation import RARE_COLLECTIONS, Child, run_isolated
from coldchain_registry.bundle import Checks, SourceInfo
from coldchain_registry.errors import UsageError
from coldchain_registry.mlflow.environment import with_variables
from coldchain_registry.shortages import raise_if_shortage

Result = TypeVar("Result")

_shared: ContextVar[Child | None] = ContextVar("builder", default=None)


@contextmanager
def _tuned_for_tensorflow() -> Iterator[None]:
    """With oneDNN, TensorFlow keeps all the memory that it has ever used, unless told otherwise before it needs any."""
    thresholds = gc.get_threshold()
    gc.set_threshold(max(thresholds[0], RARE_COLLECTIONS) if thresholds[0] else 0)
    try:
        with with_variables({"TF_ONEDNN_USE_SYSTEM_ALLOCATOR": "1"}, priority=-1):
            yield
    finally:
        gc.set_threshold(*thresholds)


def toolchain(machine: Machine, recipe: Recipe) -> dict[str, str]:
    """The versions of what the builder would build this recipe with."""
    python, versions = find_builder(machine)
    with naming_builder(python):
        return job.toolchain(recipe, versions)


def call(machine: Machine, function: Callable[..., Result], *arguments: Any, what: str) -> Result:
    """Call a module-level function in the builder: in this process if that is ours, and else in a child."""
    with shared_child(machine) as child:
        if child is None:
            return function(*arguments)
        with naming_builder(child.python):
            result: Result = child.call(function, *arguments, what=what, seconds=machine.time_limit_seconds)
            return result


@contextmanager
def shared_child(machine: Machine) -> Iterator[Child | None]:
    """Within this, every `call` goes to one child, which imports TensorFlow once. None if we are the builder."""
    if (child := _shared.get()) or not (python := find_builder(machine).python):
        yield child
        return
    with closing(Child(python=python)) as child:
        token = _shared.set(child)
        try:
            yield child
        finally:
            _shared.reset(token)


def call_isolated(machine: Machine, function: Callable[..., Result], *arguments: Any, what: str) -> Result:
    """Call a module-level function in a child process of the builder, with a time limit and no secrets."""
    python = find_builder(machine).python
    with naming_builder(python):
        result: Result = run_isolated(
            function, *arguments, what=what, seconds=machine.time_limit_seconds, python=python
        )
        return result


def build_isolated(work: Work, stages: Sequence[str], machine: Machine) -> None:
    """Run some of freeze, convert and check in a child process, with a time limit and no secrets."""
    call_isolated(machine, build, work.folder, stages, machine, what=f"Building {work.job().source.uri}")


@reporting_missing_frameworks()
@_tuned_for_tensorflow()
def build(folder: Path, stages: Sequence[str], machine: Machine) -> None:
    """Run some of freeze, convert and check in this process."""
    from coldchain.compiler.stages import run_stages

    run_stages(Work(folder), stages, machine)


@reporting_missing_frameworks()
@_tuned_for_tensorflow()
def describe_source(location: str, download_to: Path) -> tuple[SourceInfo, Path]:
    """What the source at a path or Hub URL is recorded as, and where its files now are."""
    from coldchain.compiler.sources import archive
    from coldchain.compiler.sources.open import source_digest

    if archive.is_url(location):
        archive.download(location, download_to)
        uri, path = location.partition("?")[0], download_to  # a query may hold a token
    else:
        uri, path = location, Path(location).expanduser().absolute()
    try:
        return SourceInfo(uri=uri, digest=source_digest(path)), path
    except OSError as error:
        raise_if_shortage(error)
        raise UsageError(f"Cannot read {error.filename}: {error.strerror}.") from error


@reporting_missing_frameworks()
def inspect(folder: Path) -> dict[str, Any]:
    from coldchain.compiler.stages.inspect import inspect

    return inspect(Work(folder))


@reporting_missing_frameworks()
@_tuned_for_tensorflow()
def compare(folder: Path, model: Path, match: Mapping[str, str], machine: Machine) -> Checks:
    from coldchain.compiler.stages.compare import compare

    return compare(Work(folder), model, match, machine)


@reporting_missing_frameworks()
def try_frameworks() -> None:
    """Import what every build needs, which shows an installation that is not whole."""
    from coldchain.compiler.stages import check, convert, freeze  # noqa: F401


def replay(bundle: Path, name: str, machine: Machine) -> list[str] | None:
    from coldchain.compiler.stages.replay import replay

    return replay(bundle, name, machine)
