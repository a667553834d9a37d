"""Freeze: record what the source computes, freeze and optimize it, and see that the numbers still agree."""

import logging

import numpy as np

from coldchain.checks.probes import read_probes, write_probes
from coldchain.checks.reference import record_reference
from coldchain.checks.variants import check_variant, require_pass
from coldchain.freezing.freeze import freeze_source
from coldchain.freezing.state import STATE_FILE
from coldchain.job import Machine, Work, toolchain
from coldchain.passes.optimize import OPTIMIZATIONS, run_passes
from coldchain.sources.mlflow_model import MlflowModel
from coldchain.stages.convert import write_variant
from coldchain.stages.source import opened
from coldchain_registry.bundle import PROBES_FILE, Checks, Manifest

log = logging.getLogger(__name__)


def freeze(work: Work, machine: Machine) -> None:
    job = work.job()
    work.bundle.mkdir(exist_ok=True)
    log.info("Loading %s", job.source.uri)
    with opened(job) as source:
        log.info("Freezing the %s model", source.format)
        frozen = freeze_source(source, explicit_state=job.recipe.explicit_state)
        log.info("Recording the source's outputs")
        logged = MlflowModel.at(job.source_path)
        probes = record_reference(frozen, job.recipe, logged.input_example() if logged else None, work.reference)
        graph = frozen.graph
        passes = []
        if job.recipe.optimize:
            log.info("Optimizing %d nodes", graph.op_counts().total())
            passes = run_passes(graph, OPTIMIZATIONS)
        graph.contract.write(work.bundle)
        variant = write_variant(graph, "graphdef", work.bundle, job.recipe, machine)

    log.info("Checking graphdef")
    check = check_variant(work.bundle, "graphdef", variant, work.reference, machine)
    require_pass("graphdef", check)
    Checks(verdict=check.verdict, probes=probes, variants={"graphdef": check}).write(work.bundle)
    public = (probe for probe in read_probes(work.reference, graph.contract) if probe.origin == "synthetic")
    write_probes(work.bundle / PROBES_FILE, public)
    if frozen.initial_state:
        np.savez(work.bundle / STATE_FILE, allow_pickle=False, **frozen.initial_state)
    Manifest(
        name=job.name,
        key=job.key,
        source=job.source.model_copy(update={"format": source.format}),
        recipe=job.recipe_record,
        toolchain=toolchain(job.recipe),
        passes=passes,
        variants={"graphdef": variant},
    ).write(work.bundle)
