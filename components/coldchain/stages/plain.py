"""A job's source, frozen and grafted but not optimized, and what it computes. `freeze` and `compare` start here."""

import gc
import logging
from dataclasses import dataclass
from pathlib import Path

from coldchain.arrays import Arrays
from coldchain.checks.recording import record
from coldchain.checks.reference import Example, Recorded, record_reference
from coldchain.freezing.freeze import freeze_source
from coldchain.graft.attach import attach_grafts
from coldchain.graph.model import Graph
from coldchain.job import Job
from coldchain.probes import Probe, read_probes
from coldchain.recipe.checking import EVERY_OUTPUT
from coldchain.sources.mlflow_model import MlflowModel
from coldchain.stages.source import opened

log = logging.getLogger(__name__)

_WORTH_COLLECTING = 16 << 20


@dataclass
class Plain:
    format: str
    graph: Graph
    before_graft: Graph | None
    initial_state: Arrays
    recorded: Recorded | None = None


def plain_graphs(job: Job, reference: Path | None = None, ungrafted: Path | None = None, verb: str = "freeze") -> Plain:
    """Write the probes to `reference`, and those of a grafted model's source alone to `ungrafted`, if they are given.

    The source is no longer in memory afterwards.
    """
    plain = _with_source_open(job, reference, ungrafted, verb)
    if plain.graph.weight_bytes() > _WORTH_COLLECTING:
        gc.collect()  # a Keras model is full of cycles
    return plain


def _with_source_open(job: Job, reference: Path | None, ungrafted: Path | None, verb: str) -> Plain:
    recipe = job.recipe
    log.info("Loading %s", job.source.uri)
    with opened(job, verb) as source:
        log.info("Freezing the %s model", source.format)
        frozen = freeze_source(source, explicit_state=recipe.explicit_state)
        grafted = attach_grafts(frozen, recipe)
        model = grafted.model
        plain = Plain(source.format, model.graph, None if model is frozen else frozen.graph, frozen.initial_state)
        if reference:
            log.info("Recording the source's outputs")
            logged = MlflowModel.at(job.source_path)
            example = logged.input_example() if logged else None
            plain.recorded = record_reference(model, recipe, Example(example, frozen.graph.contract), reference)
        if reference and ungrafted and plain.before_graft:
            feeds = (
                (item.origin, grafted.source_inputs(item.inputs))
                for item in read_probes(reference, model.graph.contract)
            )
            answered = (Probe(origin, feed, frozen.reference(feed)) for origin, feed in feeds)
            known = {*frozen.graph.contract.outputs, EVERY_OUTPUT}
            record(
                frozen, answered, {name: value for name, value in recipe.tolerances.items() if name in known}, ungrafted
            )
        return plain
