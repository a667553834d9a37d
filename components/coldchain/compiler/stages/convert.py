"""Convert: turn the frozen graph into each variant that the recipe asks for."""

import logging
import shutil
import tempfile
from pathlib import Path

import tensorflow as tf

from coldchain.compiler.checks.compare.accuracy import write_calibration
from coldchain.compiler.graph.errors import brief
from coldchain.compiler.graph.handover import read_handover
from coldchain.compiler.graph.model import Graph
from coldchain.compiler.graph.node import Tensor
from coldchain.compiler.targets.fixed_shapes import InputShapes, fitting_probes, shapes_to_try
from coldchain.compiler.targets.refusals import LacksOps
from coldchain.compiler.targets.worker import shared_worker
from coldchain.config.job import Machine, Work
from coldchain.config.recipe import Recipe
from coldchain.config.requirements import missing
from coldchain.config.targets import TARGETS
from coldchain_registry.bundle import Manifest, Variant
from coldchain_registry.errors import MissingExtra, Refused

log = logging.getLogger(__name__)


def convert(work: Work, machine: Machine) -> None:
    job = work.job()
    recipe = job.recipe
    if not recipe.targets:
        return
    graph, manifest = read_handover(work.frozen), Manifest.read(work.bundle)
    graph.optimizations = frozenset(record.name for record in manifest.passes)
    variants, skipped = dict(manifest.variants), dict(manifest.skipped)
    with shared_worker(), tempfile.TemporaryDirectory(prefix="coldchain-") as scratch:
        calibration = Path(scratch, "calibration.npz")
        if recipe.precisions:
            write_calibration(work.reference, graph.contract, calibration)
        for name in recipe.wanted_targets():
            try:
                if reason := missing(name):
                    raise MissingExtra(reason)
                variants[name] = _full_precision(graph, name, work, recipe, machine)
            except MissingExtra as error:  # installing it changes the export key, so it is tried then
                shutil.rmtree(work.bundle / name, ignore_errors=True)
                if name in recipe.targets or (machine.tfjs_packages and not reason):
                    raise
                skipped[name] = str(error)
                continue
            except Refused as error:  # what is skipped is signed, so it must be a fact about the model
                shutil.rmtree(work.bundle / name, ignore_errors=True)
                if name in recipe.targets:
                    raise Refused(f"Cannot convert {job.source.uri} to {name}: {error}") from error
                skipped[name] = str(error)
                continue
            for precision in (item for item in recipe.precisions if item in TARGETS[name].precisions):
                lower = f"{name}-{precision}"
                try:
                    variants[lower] = _lower_precision(graph, variants[name], precision, work, calibration, machine)
                except Refused as error:
                    shutil.rmtree(work.bundle / lower)
                    skipped[lower] = str(error)
    manifest.model_copy(update={"variants": variants, "skipped": skipped}).write(work.bundle)


def write_variant(graph: Graph, name: str, bundle: Path, recipe: Recipe, machine: Machine) -> Variant:
    target = TARGETS[name]
    file = f"{name}/{target.file}"
    (bundle / name).mkdir(exist_ok=True)
    notes, domain = target.find_writer().write(graph, bundle / file, recipe, machine)
    return Variant(target=name, file=file, size_bytes=_size(bundle / name), notes=notes, domain=domain)


def _full_precision(graph: Graph, name: str, work: Work, recipe: Recipe, machine: Machine) -> Variant:
    log.info("Converting to %s", name)

    def attempt(shapes: InputShapes) -> Variant:
        fixed = _with_shapes(graph, shapes)
        try:
            variant = write_variant(fixed, name, work.bundle, recipe, machine)
        except (ValueError, TypeError, tf.errors.OpError) as error:  # TensorFlow rejects what a rewrite made
            log.debug("Rewriting for %s failed", name, exc_info=True)
            raise Refused(f"Coldchain cannot rewrite it for this target: {brief(error)}") from error
        notes = [f'Input "{end}" must be {fixed.contract.inputs[end].describe()}, not any shape.' for end in shapes]
        return variant.model_copy(update={"notes": variant.notes + notes, "input_shapes": shapes})

    *looser, tightest = shapes_to_try(work.reference, graph.contract, any_rank=TARGETS[name].takes_any_rank)
    for shapes in looser:
        try:
            return attempt(shapes)
        except LacksOps:
            raise
        except Refused as error:
            log.debug("Fixing more of the inputs' shapes, since %s", error)
    return attempt(tightest)


def _lower_precision(
    graph: Graph, full: Variant, precision: str, work: Work, calibration: Path, machine: Machine
) -> Variant:
    name, target = f"{full.target}-{precision}", TARGETS[full.target]
    target.require_precision(precision)
    log.info("Converting to %s", name)
    file = f"{name}/{target.file}"
    (work.bundle / name).mkdir(exist_ok=True)
    with fitting_probes(calibration, graph.contract, full) as probes:
        fixed = _with_shapes(graph, full.input_shapes)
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
