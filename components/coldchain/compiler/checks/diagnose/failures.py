"""After a failed check: keeping the input that it failed on, and saying how to see it fail again."""

import shlex
import shutil
import zipfile
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from coldchain.compiler.probe_file import Probe, feed_digest, read_probes, write_arrays
from coldchain.config.job import Machine, Work
from coldchain_registry.bundle import Contract, Manifest, VariantCheck
from coldchain_registry.bundle.digests import json_digest


def failing_probe(check: VariantCheck, reference: Path, contract: Contract) -> Probe | None:
    """The probe on which the check failed, or None if it failed before any was run."""
    numbers = [item.failed_probe for item in check.outputs.values() if item.failed_probe is not None]
    return next(islice(read_probes(reference, contract), numbers[0], None)) if numbers else None


def explained(check: VariantCheck, name: str, work: Work, machine: Machine) -> VariantCheck:
    """A converted variant's check, with its diagnosis if it failed."""
    if check.verdict != "fail":
        return check
    contract = Contract.read(work.bundle)
    exact = Manifest.read(work.bundle).exact
    stage = f"The {exact} variant passes, so the convert stage introduced the fault, in making {name}."
    again = how_to_reproduce(failing_probe(check, work.reference, contract), contract, work, machine)
    return check.model_copy(update={"diagnosis": [stage, *again]})


def how_to_reproduce(
    probe: Probe | None, contract: Contract, work: Work, machine: Machine, compared: Sequence[str] = ()
) -> list[str]:
    """Keep the probe's input as a samples file. `compared` is the rest of a `compare` command, if it was one."""
    job, lines = work.job(), []
    recipe = job.recipe
    inputs = {name: value for name, value in probe.inputs.items() if name not in contract.state} if probe else {}
    folder = machine.failures / json_digest([job.source.digest, job.recipe_record, feed_digest(inputs)])[:12]
    try:
        if probe and inputs:
            folder.mkdir(parents=True, exist_ok=True, mode=0o700)  # samples can be personal
            with zipfile.ZipFile(folder / "input.npz", "w") as archive:
                write_arrays(archive, {name: x.astype("S") if x.dtype == object else x for name, x in inputs.items()})
            recipe = recipe.with_files({"samples": folder / "input.npz"})
            lines.append(f"The {probe.origin} input that it fails on is kept in {folder / 'input.npz'}.")
        for role, path in recipe.files().items():
            if path.is_file() and path.is_relative_to(work.folder):  # an export's copies go with its work folder
                (folder / role).mkdir(parents=True, exist_ok=True)
                recipe = recipe.with_files({role: Path(shutil.copy(path, folder / role))})
    except OSError as error:
        lines.append(f"The input that it fails on cannot be kept in {folder}: {error.strerror}.")
    verb, rest = ("compare", compared) if compared else ("freeze", ["-o", str(folder / "bundle")])
    return [*lines, f"To see it again: {shlex.join(['coldchain', verb, job.source.uri, *rest, *recipe.as_flags()])}"]
