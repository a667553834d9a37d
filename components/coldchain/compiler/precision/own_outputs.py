"""What a lower-precision variant gives on a bundle's probes, kept so that a replay has something to hold it to.

The source's outputs will not do for that: the variant is near them only on inputs like the samples.
"""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from coldchain.compiler.graph.errors import brief
from coldchain.compiler.precision.budget import judge_accuracy
from coldchain.compiler.probe_file import Probe, read_probes, write_probes
from coldchain.compiler.targets.fixed_shapes import fits
from coldchain.config.job import Machine
from coldchain.runtimes.arrays import Arrays
from coldchain.runtimes.variants import load_variant
from coldchain_registry.bundle import PROBES_FILE, Checks, Contract, Manifest, OutputCheck, own_outputs_file
from coldchain_registry.errors import ColdchainError, OutsideDomain, Refused


def keep_own_outputs(bundle: Path, name: str, machine: Machine) -> None:
    """Write the variant's outputs on the bundle's probes. Raises `Refused`, and writes nothing, if one does not run."""
    try:
        answers = list(_answers(bundle, name, machine))
    except (ColdchainError, MemoryError):
        raise
    except Exception as error:  # each runtime has exceptions of its own
        raise Refused(f"It runs on the samples, but not on a made-up input: {brief(error)}") from error
    write_probes(bundle / own_outputs_file(name), answers)


def judge_own_outputs(bundle: Path, name: str, machine: Machine) -> dict[str, OutputCheck]:
    """Compare with the kept outputs, within the accuracy budget: integer kernels round differently on other CPUs."""
    outputs_only = Contract(inputs={}, outputs=Contract.read(bundle).outputs)
    kept = read_probes(bundle / own_outputs_file(name), outputs_only)
    pairs = list(zip(kept, _answers(bundle, name, machine), strict=True))
    budgets = {output: item.tolerance or 0 for output, item in Checks.read(bundle).variants[name].outputs.items()}
    return {
        output: judge_accuracy([(then.outputs[output], now.outputs[output]) for then, now in pairs], budget, output)
        for output, budget in budgets.items()
    }


def _answers(bundle: Path, name: str, machine: Machine) -> Iterator[Probe]:
    contract, variant = Contract.read(bundle), Manifest.read(bundle).variants[name]
    with load_variant(bundle, variant, contract, machine) as run:
        for probe in read_probes(bundle / PROBES_FILE, contract):
            if fits(probe, variant.input_shapes):
                with suppress(OutsideDomain):
                    outputs: Arrays = {output: np.array(value) for output, value in run(probe.inputs).items()}
                    yield Probe(probe.origin, {}, outputs)
