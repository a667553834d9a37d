"""`audit --replay`: running each variant of a published bundle on the probes that were stored with it."""

from pathlib import Path
from typing import Any

from coldchain.config.job import Machine
from coldchain.config.requirements import installed_versions, missing
from coldchain.config.settings import Settings
from coldchain.isolation import Child, ChildCrashed, ChildRaised
from coldchain_registry.audit import Finding, Note, Remark
from coldchain_registry.bundle import PROBES_FILE, Manifest
from coldchain_registry.errors import ColdchainError


def replay_bundle(settings: Settings, child: Child, bundle: Path, subject: str) -> tuple[int, list[Remark]]:
    """How many variants ran, with a finding for each that gave other outputs and a note for each left out."""
    manifest, machine = Manifest.read(bundle), settings.machine()
    replayed, remarks = 0, list[Remark]()
    for name, variant in manifest.variants.items():
        if (obstacle := missing(variant.target, to_write=False)) is None:
            try:
                failures = child.call(
                    _failures,
                    str(bundle),
                    name,
                    machine.model_dump(mode="json"),
                    what=f"Replaying {name}",
                    seconds=settings.time_limit_seconds,
                )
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
            remarks.append(Finding(kind="replay", subject=subject, detail=detail + _upgrades(manifest, variant.target)))
    return replayed, remarks


def _upgrades(manifest: Manifest, target: str) -> str:
    """The files are as signed, so what changed is most likely the runtime."""
    return "".join(
        f". It was checked with {package} {then}, and this is {now}"
        for package, now in installed_versions(target).items()
        if (then := manifest.toolchain.get(package, now)) != now
    )


def _failures(folder: str, name: str, machine: dict[str, Any]) -> list[str] | None:
    """The child's side. None if there is no probe to run."""
    from coldchain.compiler.checks.compare.own_outputs import judge_own_outputs
    from coldchain.compiler.checks.compare.variants import check_variant
    from coldchain.compiler.probe_file import read_probes
    from coldchain.compiler.targets.fixed_shapes import fits
    from coldchain_registry.bundle import Contract

    bundle = Path(folder)
    variant = Manifest.read(bundle).variants[name]
    if not any(fits(probe, variant.input_shapes) for probe in read_probes(bundle / PROBES_FILE, Contract.read(bundle))):
        return None
    if variant.precision == "float32":
        outputs = check_variant(bundle, name, variant, bundle / PROBES_FILE, Machine(**machine)).outputs
    else:
        outputs = judge_own_outputs(bundle, name, Machine(**machine))
    return [f'output "{output}": {item.reason}' for output, item in outputs.items() if item.verdict == "fail"]
