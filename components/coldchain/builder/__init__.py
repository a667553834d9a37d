"""The way into the compiler. TensorFlow is imported when one of these functions is called, and not before."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from coldchain.config.job import Machine, Work
from coldchain.config.requirements import reporting_missing_frameworks
from coldchain.isolation import Child, run_isolated
from coldchain_registry.bundle import Checks, SourceInfo


def build_isolated(work: Work, stages: Sequence[str], machine: Machine) -> None:
    """Run some of freeze, convert and check in a child process, with a time limit and no secrets."""
    arguments = (str(work.folder), stages, machine.model_dump(mode="json"))
    run_isolated(build, *arguments, what=f"Building {work.job().source.uri}", seconds=machine.time_limit_seconds)


@reporting_missing_frameworks()
def build(folder: str, stages: Sequence[str], machine: dict[str, Any]) -> None:
    """Run some of freeze, convert and check in this process. The arguments are JSON, so that a child can take them."""
    from coldchain.compiler.stages import run_stages

    run_stages(Work(Path(folder)), stages, Machine(**machine))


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


def replay(child: Child, bundle: Path, name: str, machine: Machine) -> list[str] | None:
    """In `child`, run a variant on its stored probes. Returns how it fails, or None if it has no probe to run."""
    arguments = (str(bundle), name, machine.model_dump(mode="json"))
    failures: list[str] | None = child.call(
        _replay, *arguments, what=f"Replaying {name}", seconds=machine.time_limit_seconds
    )
    return failures


def _replay(bundle: str, name: str, machine: dict[str, Any]) -> list[str] | None:
    from coldchain.compiler.stages.replay import replay

    return replay(Path(bundle), name, Machine(**machine))
