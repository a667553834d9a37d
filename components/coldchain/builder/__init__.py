"""The way into the compiler. TensorFlow is imported when one of these functions is called, and not before."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from coldchain.config.job import Machine, Work
from coldchain.config.requirements import reporting_missing_frameworks
from coldchain.isolation import run_isolated
from coldchain_registry.bundle import Checks, SourceInfo


def call_isolated(machine: Machine, function: Callable[..., Any], *arguments: Any, what: str) -> Any:
    """Call a module-level function in a child process of the builder, with a time limit and no secrets."""
    return run_isolated(function, *arguments, what=what, seconds=machine.time_limit_seconds)


def build_isolated(work: Work, stages: Sequence[str], machine: Machine) -> None:
    """Run some of freeze, convert and check in a child process, with a time limit and no secrets."""
    call_isolated(machine, build, work.folder, stages, machine, what=f"Building {work.job().source.uri}")


@reporting_missing_frameworks()
def build(folder: Path, stages: Sequence[str], machine: Machine) -> None:
    """Run some of freeze, convert and check in this process."""
    from coldchain.compiler.stages import run_stages

    run_stages(Work(folder), stages, machine)


@reporting_missing_frameworks()
def describe_source(location: str, download_to: Path) -> tuple[SourceInfo, Path]:
    """What the source at a path or Hub URL is recorded as, and where its files now are."""
    from coldchain.compiler.sources import archive
    from coldchain.compiler.sources.open import source_digest

    if not archive.is_url(location):
        path = Path(location).expanduser().absolute()
        return SourceInfo(uri=location, digest=source_digest(path)), path
    archive.download(location, download_to)
    without_query = location.partition("?")[0]  # a query may hold a token
    return SourceInfo(uri=without_query, digest=source_digest(download_to)), download_to


@reporting_missing_frameworks()
def inspect(work: Work) -> dict[str, Any]:
    from coldchain.compiler.stages.inspect import inspect

    return inspect(work)


@reporting_missing_frameworks()
def compare(work: Work, model: Path, match: Mapping[str, str], machine: Machine) -> Checks:
    from coldchain.compiler.stages.compare import compare

    return compare(work, model, match, machine)


def replay(bundle: Path, name: str, machine: Machine) -> list[str] | None:
    from coldchain.compiler.stages.replay import replay

    return replay(bundle, name, machine)
