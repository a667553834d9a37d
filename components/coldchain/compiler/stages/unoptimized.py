"""A job's source, frozen and grafted but not optimized, and what it computes. `freeze` and `compare` start here."""

import logging
import tempfile
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

from coldchain.compiler.checks.reference.module_call import require_call_agrees
from coldchain.compiler.checks.reference.outputs import Example, Recorded, record_reference
from coldchain.compiler.checks.reference.recording import record
from coldchain.compiler.freezing.freeze import freeze_source
from coldchain.compiler.graft.attach import attach_grafts
from coldchain.compiler.graph.model import Graph
from coldchain.compiler.graph.session import without_remapping
from coldchain.compiler.memory import give_back_memory
from coldchain.compiler.probe_file import Probe, read_probes
from coldchain.compiler.sources.in_training import IN_PART, takes_part
from coldchain.compiler.sources.locate import Located, locate
from coldchain.compiler.sources.pyfunc import Predict
from coldchain.compiler.sources.pyfunc_outputs import Mismatch
from coldchain.compiler.stages.cut_samples import samples_at_cut
from coldchain.compiler.stages.distinct_names import with_distinct_names
from coldchain.compiler.stages.source import opened, refusing
from coldchain.compiler.stages.wrapper import record_predict, wrapper_warnings
from coldchain.config.job import Job
from coldchain.config.recipe.checking import EVERY_OUTPUT
from coldchain.runtimes.arrays import Arrays
from coldchain_registry.bundle import SourceInfo
from coldchain_registry.errors import Refused, UsageError

log = logging.getLogger(__name__)

_CALLS_COMPARED = 5


@dataclass
class Unoptimized:
    source: SourceInfo
    graph: Graph
    before_graft: Graph | None
    initial_state: Arrays
    warnings: list[str]
    recorded: Recorded | None = None


def unoptimized_graphs(
    job: Job, reference: Path | None = None, ungrafted: Path | None = None, verb: str = "freeze"
) -> Unoptimized:
    """Write the probes to `reference`, and those of a grafted model's source alone to `ungrafted`, if they are given.

    The source is no longer in memory afterwards.
    """
    with refusing(job, verb), without_remapping():
        located = locate(job.source_path, job.recipe.unwrap)
        build = _with_source_open if len(located.networks) == 1 else _with_matching_network
        unoptimized = build(job, located, reference, ungrafted)
    give_back_memory(unoptimized.graph.weight_bytes())
    return unoptimized


def _with_matching_network(job: Job, located: Located, reference: Path | None, ungrafted: Path | None) -> Unoptimized:
    """Of a wrapper's several networks, take the one that gives its answers."""
    errors: list[Exception] = []
    with tempfile.TemporaryDirectory(prefix="coldchain-") as scratch:
        for number in range(len(located.networks)):
            try:
                return _with_source_open(job, located, reference or Path(scratch, "probes.npz"), ungrafted, number)
            except (Mismatch, Refused, UsageError) as error:
                errors.append(error)
    for mismatch in (error for error in errors if isinstance(error, Mismatch)):
        raise Mismatch(f"None of the {len(errors)} networks in the wrapper gives its answers alone. {mismatch}")
    raise errors[0]


def _with_source_open(
    job: Job, located: Located, reference: Path | None, ungrafted: Path | None, number: int = 0
) -> Unoptimized:
    recipe, network = job.recipe, located.networks[number]
    log.info("Loading %s", job.source.uri)
    with opened(job, located, network) as loaded:
        source = loaded.source
        log.info("Freezing the %s model", source.format)
        frozen = freeze_source(source, explicit_state=recipe.explicit_state)
        grafted = attach_grafts(frozen, recipe)
        model, renamed = with_distinct_names(grafted.model, recipe)
        samples = partial(samples_at_cut, recipe, loaded.open_with)
        predict = Predict(loaded.wrapper, model.graph.contract) if loaded.wrapper else None
        found = {"format": source.format, "wrapper": located.wrapper and located.wrapper.kind}
        unoptimized = Unoptimized(
            job.source.model_copy(update=found | {"unwrapped": located.unwrapped, "environment": loaded.environment}),
            model.graph,
            None if grafted.model is frozen else frozen.graph,
            frozen.initial_state,
            renamed
            + wrapper_warnings(located, predict)
            + [IN_PART] * bool(recipe.source_env and takes_part(recipe) and not predict),
        )
        if reference and predict:
            log.info("Recording the outputs of the wrapper's predict")
            unoptimized.recorded = record_predict(model, predict, located, recipe, samples, reference)
        elif reference:
            log.info("Recording the source's outputs")
            logged = located.logged(network)
            example = logged.input_example() if logged and not logged.kind else None
            unoptimized.recorded = record_reference(
                model, recipe, samples, Example(example, frozen.graph.contract), reference
            )
            if logged and logged.flavor("tensorflow").get("model_type") == "tf2-module":
                probes = islice(read_probes(reference, model.graph.contract), _CALLS_COMPARED)
                require_call_agrees(source, frozen, (grafted.source_inputs(item.inputs) for item in probes))
        if reference and ungrafted and unoptimized.before_graft:
            feeds = (
                (item.origin, grafted.source_inputs(item.inputs))
                for item in read_probes(reference, model.graph.contract)
                if item.origin != "edge"
            )
            answered = (Probe(origin, feed, frozen.reference(feed)) for origin, feed in feeds)
            known = {*frozen.graph.contract.outputs, EVERY_OUTPUT}
            record(
                frozen, answered, {name: value for name, value in recipe.tolerances.items() if name in known}, ungrafted
            )
        return unoptimized
