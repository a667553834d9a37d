"""Replay: run a variant of a published bundle on the probes that were stored with it."""

from pathlib import Path

from coldchain.compiler.checks.compare.variants import check_variant
from coldchain.compiler.precision.own_outputs import judge_own_outputs
from coldchain.compiler.probe_file import read_probes
from coldchain.compiler.targets.fixed_shapes import fits
from coldchain.config.job import Machine
from coldchain_registry.bundle import PROBES_FILE, Contract, Manifest


def replay(bundle: Path, name: str, machine: Machine) -> list[str] | None:
    """How each output fails, or None if there is no probe to run."""
    variant = Manifest.read(bundle).variants[name]
    if not any(fits(probe, variant.input_shapes) for probe in read_probes(bundle / PROBES_FILE, Contract.read(bundle))):
        return None
    if variant.precision == "float32":
        outputs = check_variant(bundle, name, variant, bundle / PROBES_FILE, machine).outputs
    else:
        outputs = judge_own_outputs(bundle, name, machine)
    return [f'output "{output}": {item.reason}' for output, item in outputs.items() if item.verdict == "fail"]
