"""Convert: turn the frozen graph into each variant that the recipe asks for."""

import logging
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

import tensorflow as tf

from coldchain.compiler.graph.errors import brief
from coldchain.compiler.graph.graphdef import TooLarge
from coldchain.compiler.graph.handover import read_handover
from coldchain.compiler.graph.model import Graph
from coldchain.compiler.graph.node import Tensor
from coldchain.compiler.passes.lowering.prepare import with_functional_flow
from coldchain.compiler.precision.budget import read_budget
from coldchain.compiler.precision.lowering import lower_precisions
from coldchain.compiler.precision.samples import split_samples
from coldchain.compiler.precision.trials import Subject, folder_size
from coldchain.compiler.precision.tuning import tuned
from coldchain.compiler.stages.front import add_front, probes_behind
from coldchain.compiler.targets.cuts import CutMayHelp, possible_cuts
from coldchain.compiler.targets.fixed_shapes import InputShapes, shapes_to_try
from coldchain.compiler.targets.refusals import LacksOps
from coldchain.compiler.targets.split import originals, smallest_front, split
from coldchain.compiler.targets.worker import end_worker_after, in_worker, shared_worker
from coldchain.config.job import Machine, Work
from coldchain.config.recipe import Recipe
from coldchain.config.requirements import missing
from coldchain.config.targets import TARGETS
from coldchain_registry.bundle import Manifest, Variant
from coldchain_registry.errors import MissingExtra, Refused

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Part:
    """What a target converts: the whole model or, behind a front, the rest of it. The probes are of this graph."""

    graph: Graph
    reference: Path
    front: Graph | None = None

    def behind_front(self, probes: Path) -> Path:
        """From a file of the whole model's inputs to one of this graph's."""
        return probes_behind(self.front, probes, probes.with_name(f"behind-{probes.name}")) if self.front else probes


def convert(work: Work, machine: Machine) -> None:
    job = work.job()
    recipe = job.recipe
    if not recipe.wanted_targets():
        return
    graph, manifest = read_handover(work.frozen), Manifest.read(work.bundle)
    graph.optimizations = frozenset(record.name for record in manifest.passes)
    variants, skipped = dict(manifest.variants), dict(manifest.skipped)
    search, parts = None, dict[str, _Part]()
    whole = _Part(graph, work.reference)
    # Samples and labels that will not do are refused before the slow work.
    samples = split_samples(work.reference, graph.contract, recipe.seed) if recipe.precisions else None
    budget = read_budget(recipe, work.reference, graph.contract)
    with shared_worker(), tempfile.TemporaryDirectory(prefix="coldchain-") as scratch:
        for name in (name for name in recipe.wanted_targets() if name not in manifest.variants):
            try:
                if reason := missing(name):
                    raise MissingExtra(reason)
                log.info("Converting to %s", name)
                parts[name], variants[name] = _as_much_as_it_takes(whole, name, Path(scratch), work, machine)
            except MissingExtra as error:  # installing it changes the export key, so it is tried then
                shutil.rmtree(work.bundle / name, ignore_errors=True)
                if name in recipe.targets or (machine.tfjs_packages and not reason):
                    raise
                skipped[name] = str(error)
            except Refused as error:  # what is skipped is signed, so it must be a fact about the model
                shutil.rmtree(work.bundle / name, ignore_errors=True)
                if name in recipe.targets:
                    cuts = error.cuts if isinstance(error, CutMayHelp) else []
                    raise CutMayHelp(f"Cannot convert {job.source.uri} to {name}: {error}", name, cuts) from error
                skipped[name] = str(error)
            end_worker_after(graph.weight_bytes())
        if samples:
            subjects = [
                Subject(_with_shapes(part.graph, variants[name].input_shapes), variants[name], part.behind_front)
                for name, part in parts.items()
            ]
            lowered = lower_precisions(subjects, samples, budget, work, Path(scratch), machine)
            variants, skipped, search = variants | lowered.variants, skipped | lowered.skipped, lowered.search
        for target, part in parts.items():
            written = {name: variants.pop(name) for name in list(variants) if variants[name].target == target}
            written = {name: _with_runtime_facts(item, part, work, machine) for name, item in written.items()}
            variants |= add_front(part.front, written, work, machine) if part.front else written
    manifest.model_copy(update={"variants": variants, "skipped": skipped, "search": search}).write(work.bundle)


def write_variant(graph: Graph, name: str, bundle: Path, recipe: Recipe, machine: Machine) -> Variant:
    target = TARGETS[name]
    file = f"{name}/{target.file}"
    (bundle / name).mkdir(exist_ok=True)
    writer = target.find_writer()
    notes, domain = writer.write(graph, bundle / file, recipe, machine)
    shapes = writer.output_shapes(graph.contract, bundle / file, machine) if hasattr(writer, "output_shapes") else {}
    size = folder_size(bundle / name)
    return Variant(target=name, file=file, size_bytes=size, notes=notes, output_shapes=shapes, domain=domain)


def _as_much_as_it_takes(whole: _Part, name: str, scratch: Path, work: Work, machine: Machine) -> tuple[_Part, Variant]:
    """With `split`, the front grows by the nodes that the target refuses, until it takes the rest."""
    part, graph, front = whole, whole.graph, set[str]()
    while True:
        try:
            return part, _full_precision(part, name, work, machine)
        except LacksOps as error:
            if not error.nodes:
                raise
            if part is whole:
                graph = with_functional_flow(graph)
            culprits = originals(graph.main, error.nodes)
            larger = smallest_front(graph, front | culprits)
            if larger is None or larger == front or not work.job().recipe.split:
                advice = "With --split, those ops stay in TensorFlow, in front of the rest."
                if larger is None or larger == front:
                    why = "since some of those ops come after a layer" if larger is None else "which was tried"
                    advice = f"--split cannot help, {why}."
                raise CutMayHelp(f"{error}\n  {advice}", name, possible_cuts(graph, culprits, larger)) from error
        parts, front = split(graph, larger), larger
        log.info("Keeping %d nodes in TensorFlow, in front of the %s file", len(front), name)
        part = _Part(parts.rest, probes_behind(parts.front, whole.reference, scratch / f"{name}.npz"), parts.front)


def _full_precision(part: _Part, name: str, work: Work, machine: Machine) -> Variant:
    def attempt(shapes: InputShapes) -> Variant:
        fixed = _with_shapes(part.graph, shapes)
        try:
            variant = write_variant(fixed, name, work.bundle, work.job().recipe, machine)
        except (ValueError, TypeError, tf.errors.OpError) as error:  # TensorFlow rejects what a rewrite made
            log.debug("Rewriting for %s failed", name, exc_info=True)
            raise Refused(f"Coldchain cannot rewrite it for this target: {brief(error)}") from error
        notes = [f'Input "{key}" must be {fixed.contract.inputs[key].describe()}, not any shape.' for key in shapes]
        return variant.model_copy(update={"notes": variant.notes + notes, "input_shapes": shapes})

    *looser, tightest = shapes_to_try(part.reference, part.graph.contract, any_rank=TARGETS[name].takes_any_rank)
    for shapes in looser:
        try:
            return attempt(shapes)
        except (LacksOps, TooLarge):
            raise
        except Refused as error:
            log.debug("Fixing more of the inputs' shapes, since %s", error)
    return attempt(tightest)


def _with_runtime_facts(variant: Variant, part: _Part, work: Work, machine: Machine) -> Variant:
    """The variant with what it needs of its runtime and, if the recipe asks for speed, how it runs fastest."""
    recipe, writer = work.job().recipe, TARGETS[variant.target].find_writer()
    if hasattr(writer, "runtime_needs"):
        needs = in_worker(writer.runtime_needs, work.bundle / variant.file, what="Reading the file", machine=machine)
        variant = variant.model_copy(update={"needs": needs})
    return (
        tuned(work.bundle, variant, part.graph.contract, part.reference, recipe, machine) if recipe.tunes() else variant
    )


def _with_shapes(graph: Graph, shapes: InputShapes) -> Graph:
    graph, inputs = graph.copy(), dict(graph.contract.inputs)
    for name, shape in shapes.items():
        inputs[name] = inputs[name].model_copy(update={"shape": shape})
        graph.main.nodes[Tensor.parse(inputs[name].tensor).node].set(shape=tf.TensorShape(shape))
    graph.contract = graph.contract.model_copy(update={"inputs": inputs})
    return graph
