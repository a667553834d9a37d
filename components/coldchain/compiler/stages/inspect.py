"""Inspect: what a model is, and what stands in the way of freezing it."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from coldchain.compiler.checks.probes.samples import sample_specs
from coldchain.compiler.freezing.freeze import freeze_source
from coldchain.compiler.graph.graphdef import from_skeleton
from coldchain.compiler.graph.model import Graph
from coldchain.compiler.memory import TooLittleMemory, expected_memory
from coldchain.compiler.sources.base import Source
from coldchain.compiler.sources.guess_inputs_outputs import likely_inputs, likely_outputs
from coldchain.compiler.sources.locate import locate
from coldchain.compiler.sources.open import open_source, outline_source
from coldchain.compiler.sources.safety import VARIABLE_OPS
from coldchain.compiler.stages.source import refusing, training_process
from coldchain.compiler.user_code import restoring_sys_path
from coldchain.config.job import Work
from coldchain.config.recipe import Recipe
from coldchain_registry.errors import Refused


def inspect(work: Work) -> dict[str, Any]:
    """The fields of `Inspection`. The model is loaded but never called."""
    job = work.job()
    with refusing(job, "inspect"):
        located = locate(job.source_path, job.recipe.unwrap)
        network = located.networks[0]
        outline = outline_source(located, network, job.recipe, work.folder)
    whole = from_skeleton(outline.graph_def) if outline.graph_def else None
    is_bare = outline.format in ("GraphDef", "TF1 checkpoint", "TF1 SavedModel") and not outline.signatures
    recipes = [job.recipe]
    if whole and is_bare and not (job.recipe.inputs and job.recipe.outputs):
        # Opening it at its likely inputs and outputs reveals any other obstacles.
        guess = Recipe.of(inputs=likely_inputs(whole.main), outputs=likely_outputs(whole.main))
        cuts = {"inputs": job.recipe.inputs or guess.inputs, "outputs": job.recipe.outputs or guess.outputs}
        recipes.append(job.recipe.model_copy(update=cuts))
    specs, unloaded = partial(sample_specs, job.recipe.samples), None
    with refusing(job, "inspect"), training_process(job.recipe, located, network, work.folder) as training:
        opening = partial(open_source, located, network, scratch=work.folder, sample_specs=specs, training=training)
        try:
            opened, frozen, obstacles = _try(recipes, opening)
        except TooLittleMemory as error:
            opened, frozen, obstacles, unloaded = None, None, [str(error)], error.weight_bytes
    try:
        located.require_trust(job.recipe)
    except Refused as error:
        obstacles.insert(0, str(error))
    graph = opened.graph if opened else whole
    weights = _weights(frozen or whole)
    weight_bytes = sum(count * width for count, width in weights) if frozen or whole else unloaded
    held = frozen.weight_bytes() if frozen else unloaded or weight_bytes
    return dict(  # noqa: C408
        source=job.source.uri,
        format=outline.format,
        signatures=outline.signatures,
        contract=opened.graph.contract if opened else None,
        ends_guessed=len(recipes) > 1,
        parameters=sum(count for count, _ in weights) if frozen or whole else None,
        weight_bytes=weight_bytes,
        memory_bytes=None if held is None else expected_memory(held, job.recipe),
        ops=dict(graph.op_counts().most_common()) if graph else {},
        obstacles=obstacles,
        wrapper=located.wrapper.kind if located.wrapper else None,
    )


@restoring_sys_path()
def _try(recipes: list[Recipe], open_with: Callable[[Recipe], Source]) -> tuple[Source | None, Graph | None, list[str]]:
    """Open with the first recipe that works and freeze, collecting each refusal on the way."""
    refusals: list[str] = []
    opened, frozen = None, None
    for recipe in recipes:
        try:
            opened = open_with(recipe)
            frozen = freeze_source(opened, explicit_state=recipe.explicit_state).graph
        except Refused as error:
            refusals.append(str(error))
        if opened:
            break
    return opened, frozen, list(dict.fromkeys(refusals))


def _weights(graph: Graph | None) -> list[tuple[int, int]]:
    """The element count and element size of each variable, and of each floating-point constant."""
    found = []
    for node in graph.nodes() if graph else ():
        if node.op in VARIABLE_OPS:
            found.append((math.prod(size or 0 for size in node.attr("shape") or ()), node.attr("dtype").size))
        elif node.value is not None and node.attr("dtype").is_floating:
            found.append((node.value.size, node.value.itemsize))
    return found
