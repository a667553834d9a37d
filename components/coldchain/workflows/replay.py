"""`audit --replay`: running each variant of a published bundle on the probes that were stored with it."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

from coldchain import builder
from coldchain.builder.interpreter import find_builder
from coldchain.config.job import Machine
from coldchain.config.requirements import installed_versions
from coldchain.isolation import Child, ChildCrashed, ChildRaised
from coldchain.isolation.interpreters import Versions
from coldchain.runtimes.variants import cannot_run
from coldchain_registry.audit import Finding, Note, Remark
from coldchain_registry.bundle import Manifest
from coldchain_registry.errors import ColdchainError


@contextmanager
def replaying(machine: Machine) -> Iterator[Callable[[Path, str], tuple[int, list[Remark]]]]:
    """A function that replays one bundle after another, all in one child of the builder."""
    python, versions = find_builder(machine)
    with closing(Child(python=python)) as child:
        yield partial(_replay_bundle, machine, versions, child)


def _replay_bundle(
    machine: Machine, versions: Versions, child: Child, bundle: Path, subject: str
) -> tuple[int, list[Remark]]:
    """How many variants ran, with a finding for each that gave other outputs and a note for each left out."""
    manifest = Manifest.read(bundle)
    replayed, remarks = 0, list[Remark]()
    for name, variant in manifest.variants.items():
        if (obstacle := cannot_run(variant, versions)) is None:
            try:
                what, seconds = f"Replaying {name}", machine.time_limit_seconds
                failures = child.call(builder.replay, bundle, name, machine, what=what, seconds=seconds)
            except (ChildCrashed, ChildRaised) as error:
                failures = [f"it does not run: {str(error).strip().splitlines()[-1]}"]
            except ColdchainError as error:
                failures, obstacle = [], str(error)
        if obstacle or failures is None:
            why = obstacle or "it was checked on samples alone, which this bundle does not keep."
            remarks.append(Note(kind="replay", subject=subject, detail=f"{name} was not replayed: {why}"))
            continue
        replayed += 1
        if failures:
            detail = f"{name} does not give the outputs that were stored: {'; '.join(failures)}"
            remarks.append(
                Finding(kind="replay", subject=subject, detail=detail + _upgrades(manifest, variant.target, versions))
            )
    return replayed, remarks


def _upgrades(manifest: Manifest, target: str, versions: Versions) -> str:
    """The files are as signed, so what changed is most likely the runtime."""
    return "".join(
        f". It was checked with {package} {then}, and this is {now}"
        for package, now in installed_versions(target, versions).items()
        if (then := manifest.toolchain.get(package, now)) != now
    )
