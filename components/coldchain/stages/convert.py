"""Convert: turn the frozen graph into each variant that the recipe asks for."""

import logging
from pathlib import Path

from coldchain.graph.graphdef import read_frozen
from coldchain.graph.model import Graph
from coldchain.job import Machine, Work
from coldchain.recipe import Recipe
from coldchain.targets import find_target
from coldchain_registry.bundle import Manifest, Variant

log = logging.getLogger(__name__)


def convert(work: Work, machine: Machine) -> None:
    recipe = work.job().recipe
    if not recipe.targets:
        return
    graph, manifest = read_frozen(work.bundle), Manifest.read(work.bundle)
    variants = dict(manifest.variants)
    for name in recipe.targets:
        log.info("Converting to %s", name)
        variants[name] = write_variant(graph, name, work.bundle, recipe, machine)
    manifest.model_copy(update={"variants": variants}).write(work.bundle)


def write_variant(graph: Graph, name: str, bundle: Path, recipe: Recipe, machine: Machine) -> Variant:
    target = find_target(name)
    file = f"{name}/{target.FILE_NAME}"
    (bundle / name).mkdir(exist_ok=True)
    notes = target.write(graph, bundle / file, recipe, machine)
    size = sum(path.stat().st_size for path in (bundle / name).iterdir())
    return Variant(target=name, file=file, size_bytes=size, notes=notes)
