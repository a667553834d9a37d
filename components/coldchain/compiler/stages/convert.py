"""Convert: turn the frozen graph into each variant that the recipe asks for."""

import logging
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

import tensorflow as tf

from coldchain.compiler.checks.compare.accuracy import write_calibration
from coldchain.compiler.graph.errors import brief
from coldchain.compiler.graph.handover import read_handover
from coldchain.compiler.graph.model import Graph
from coldchain.compiler.graph.node import Tensor
from coldchain.compiler.passes.lowering.prepare import with_functional_flow
from coldchain.compiler.stages.front import add_front, probes_behind
from coldchain.compiler.targets.cuts import CutMayHelp, possible_cuts
from coldchain.compiler.targets.fixed_shapes import InputShapes, fitting_probes, shapes_to_try
from coldchain.compiler.targets.refusals import LacksOps
from coldchain.compiler.targets.split import originals, smallest_front, split
from coldchain.compiler.targets.worker import shared_worker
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
    calibration: Path | None
    front: Graph | None = None


def convert(work: Work, machine: Machine) -> None:
    job = work.job()
    recipe = job.recipe
    if not recipe.targets:
        return
    graph, manifest = read_handover(work.frozen), Manifest.read(work.bundle)
    graph.optimizations = frozenset(record.name for record in manifest.passes)
    variants, skipped = dict(manifest.variants), dict(manifest.skipped)
    with shared_worker(), tempfile.TemporaryDirectory(prefix="coldchain-") as scratch:
        whole = _Part(graph, work.reference, Path(scratch, "calibration.npz") if recipe.precisions else None)
        if whole.calibration:
            write_calibration(work.reference, graph.contract, whole.calibration)
        for name in recipe.wanted_targets():
            try:
                if reason := missing(name):
                    raise MissingExtra(reason)
                log.info("Converting to %s", name)
                part, full = _as_much_as_it_takes(whole, name, Path(scratch), work, machine)
            except MissingExtra as error:  # installing it changes the export key, so it is tried then
                shutil.rmtree(work.bundle / name, ignore_errors=True)
                if name in recipe.targets or (machine.tfjs_packages and not reason):
                    raise
                skipped[name] = str(error)
                continue
            except Refused as error:  # what is skipped is signed, so it must be a fact about the model
                shutil.rmtree(work.bundle / name, ignore_errors=True)
                if name in recipe.targets:
                    cuts = error.cuts if isinstance(error, CutMayHelp) else []
                    raise CutMayHelp(f"Cannot convert {job.source.uri} to {name}: {error}", name, cuts) from error
                skipped[name] = str(error)
                continue
            written = {name: full}
            for precision in (item for item in recipe.precisions if item in TARGETS[name].precisions):
                lower = f"{name}-{precision}"
                try:
                    written[lower] = _lower_precision(part, full, precision, work, machine)
                except Refused as error:
                    shutil.rmtree(work.bundle / lower)
                    skipped[lower] = str(error)
            variants |= add_front(part.front, written, work, machine) if part.front else written
    manifest.model_copy(update={"variants": variants, "skipped": skipped}).write(work.bundle)


def write_variant(graph: Graph, name: str, bundle: Path, recipe: Recipe, machine: Machine) -> Variant:
    target = TARGETS[name]
    file = f"{name}/{target.file}"
    (bundle / name).mkdir(exist_ok=True)
    writer = target.find_writer()
    notes, domain = writer.write(graph, bundle / file, recipe, machine)
    shapes = writer.output_shapes(graph.contract, bundle / file, machine) if hasattr(writer, "output_shapes") else {}
    size = _size(bundle / name)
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
        reference, calibration = (
            probes and probes_behind(parts.front, probes, scratch / f"behind-{probes.name}")
            for probes in (whole.reference, whole.calibration)
        )
        assert reference
        part = _Part(parts.rest, reference, calibration, parts.front)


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
        except LacksOps:
            raise
        except Refused as error:
            log.debug("Fixing more of the inputs' shapes, since %s", error)
    return attempt(tightest)


def _lower_precision(part: _Part, full: Variant, precision: str, work: Work, machine: Machine) -> Variant:
    name, target = f"{full.target}-{precision}", TARGETS[full.target]
    target.require_precision(precision)
    log.info("Converting to %s", name)
    file = f"{name}/{target.file}"
    (work.bundle / name).mkdir(exist_ok=True)
    assert part.calibration
    with fitting_probes(part.calibration, part.graph.contract, full) as probes:
        fixed = _with_shapes(part.graph, full.input_shapes)
        target.find_writer().quantize(fixed, work.bundle / full.file, work.bundle / file, precision, probes, machine)
    return full.model_copy(update={"precision": precision, "file": file, "size_bytes": _size(work.bundle / name)})


def _with_shapes(graph: Graph, shapes: InputShapes) -> Graph:
    graph, inputs = graph.copy(), dict(graph.contract.inputs)
    for name, shape in shapes.items():
        inputs[name] = inputs[name].model_copy(update={"shape": shape})
        graph.main.nodes[Tensor.parse(inputs[name].tensor).node].set(shape=tf.TensorShape(shape))
    graph.contract = graph.contract.model_copy(update={"inputs": inputs})
    return graph


def _size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.iterdir())
