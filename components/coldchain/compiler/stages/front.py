"""The front of a split model: its files beside the target's, and the tensors that it hands to the rest."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from coldchain.compiler.graph.model import Graph
from coldchain.compiler.graph.session import graph_runner
from coldchain.compiler.probe_file import Probe, amend_probes, read_inputs, write_probes
from coldchain.compiler.targets import graphdef
from coldchain.compiler.targets.domain.tested_ops import TESTED_OPS
from coldchain.config.job import Machine, Work
from coldchain.runtimes.arrays import Arrays
from coldchain_registry.bundle import PROBES_FILE, Variant

FRONT_FILE = "front.pb"


def probes_behind(front: Graph, probes: Path, file: Path) -> Path:
    """Write what the front gives on `probes`, as probes of the rest that have no outputs."""
    write_probes(file, (Probe(probe.origin, between) for probe, between in _through(front, probes)))
    return file


def add_front(front: Graph, variants: Mapping[str, Variant], work: Work, machine: Machine) -> dict[str, Variant]:
    """Put the front beside the files of one target's variants, and its outputs among the bundle's probes."""
    full = next(iter(variants.values()))
    between = {
        name: spec.model_copy(update={"shape": full.input_shapes.get(name, spec.shape)})
        for name, spec in front.contract.outputs.items()
    }
    contract = front.contract.model_copy(update={"outputs": between})
    ops = sorted(front.op_counts().keys() - {"Const", "Identity", "Placeholder"}, key=lambda op: (op in TESTED_OPS, op))
    note = (
        f"It is split. {FRONT_FILE} needs TensorFlow, and computes "
        f"{', '.join(f'{name} {spec.describe()}' for name, spec in between.items())} with {', '.join(ops) or 'no op'}."
    )
    added = {}
    for name, variant in variants.items():
        file = work.bundle / name / FRONT_FILE
        graphdef.write(front, file, work.job().recipe, machine)
        file.with_suffix(".json").write_text(contract.model_dump_json(indent=2) + "\n", encoding="utf-8")
        changes = {"front": f"{name}/{FRONT_FILE}", "notes": [note, *variant.notes], "input_shapes": {}}
        added[name] = variant.model_copy(update=changes | {"size_bytes": variant.size_bytes + file.stat().st_size})
    public = work.bundle / PROBES_FILE
    handed = [
        Probe(probe.origin, {}, between={f"{full.target}/{name}": value for name, value in values.items()})
        for probe, values in _through(front, public)
    ]
    amend_probes(public, handed)
    return added


def _through(front: Graph, probes: Path) -> Iterator[tuple[Probe, Arrays]]:
    with graph_runner(front) as run:
        for probe in read_inputs(probes, front.contract):
            yield probe, run(probe.inputs)
