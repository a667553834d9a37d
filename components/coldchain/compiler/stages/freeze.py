"""Freeze: record what the source computes, freeze, graft and optimize it, and see that the numbers still agree."""

import logging
import shutil
import tempfile
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NoReturn

from coldchain.compiler.checks.compare.judge import Judgement, worst
from coldchain.compiler.checks.compare.onednn import check_in_tensorflow
from coldchain.compiler.checks.compare.variants import faults
from coldchain.compiler.checks.diagnose.failures import failing_probe, how_to_reproduce
from coldchain.compiler.checks.diagnose.faulty_pass import RUNTIME_REWRITES, BrokenPass, judge_graph, run_watched
from coldchain.compiler.freezing.state import STATE_FILE
from coldchain.compiler.graph.fences import fence_every_op
from coldchain.compiler.graph.graphdef import TooLarge
from coldchain.compiler.graph.handover import move_weights, with_weights, write_handover
from coldchain.compiler.graph.model import Body, Graph
from coldchain.compiler.memory import give_back_memory
from coldchain.compiler.passes.optimize import OPTIMIZATIONS, Pass
from coldchain.compiler.probe_file import read_probes, write_arrays, write_probes
from coldchain.compiler.stages.convert import write_variant
from coldchain.compiler.stages.unoptimized import Unoptimized, unoptimized_graphs
from coldchain.config.job import Machine, Work, toolchain
from coldchain_registry.bundle import FORMAT_VERSION, PROBES_FILE, Checks, Manifest, PassRecord, Variant, VariantCheck
from coldchain_registry.bundle.manifest import WITHOUT_GRAPHDEF
from coldchain_registry.errors import CheckFailed, Refused

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Built:
    passes: list[PassRecord]
    variant: Variant
    check: VariantCheck
    before_graft: VariantCheck | None
    skipped: dict[str, str]
    warnings: list[str]


def freeze(work: Work, machine: Machine) -> None:
    job = work.job()
    work.bundle.mkdir(exist_ok=True)
    passes, warnings = list(OPTIMIZATIONS if job.recipe.optimize else ()), []
    with tempfile.TemporaryDirectory(prefix="coldchain-") as scratch:
        ungrafted = Path(scratch, "ungrafted.npz")
        unoptimized = unoptimized_graphs(job, work.reference, ungrafted)
        recorded, contract = unoptimized.recorded, unoptimized.graph.contract
        while True:
            try:
                built = _build(unoptimized, passes, ungrafted, work, machine)
                break
            except BrokenPass as broken:
                passes.remove(broken.rewrite)
                headline = f"The export goes on without the pass {broken.rewrite.__name__}, which spoils this graph:"
                warnings.append(" ".join([headline, *broken.details]))
                log.warning("%s", warnings[-1])
                unoptimized = unoptimized_graphs(job)

    assert recorded
    exact = built.variant.target
    Checks(
        verdict=worst(check.verdict for check in (built.check, built.before_graft) if check),
        **vars(recorded),
        variants={exact: built.check},
        before_graft=built.before_graft,
    ).write(work.bundle)
    public = ("synthetic", "sample", "example") if job.recipe.publish_samples else ("synthetic",)
    write_probes(
        work.bundle / PROBES_FILE, (item for item in read_probes(work.reference, contract) if item.origin in public)
    )
    if unoptimized.initial_state:
        with zipfile.ZipFile(work.bundle / STATE_FILE, "w") as archive:
            write_arrays(archive, unoptimized.initial_state)
    Manifest(
        format_version=FORMAT_VERSION if exact == "graphdef" else WITHOUT_GRAPHDEF,
        name=job.name,
        key=job.key,
        source=unoptimized.source,
        recipe=job.recipe_record,
        toolchain=toolchain(job.recipe),
        passes=built.passes,
        variants={exact: built.variant},
        skipped=built.skipped,
        fastest=exact,
        warnings=[*unoptimized.warnings, *warnings, *built.warnings],
    ).write(work.bundle)


def _build(unoptimized: Unoptimized, passes: Sequence[Pass], ungrafted: Path, work: Work, machine: Machine) -> _Built:
    """Optimize, write and check. This uses up the graphs in `unoptimized`, so that their weights are not held twice."""
    job, before_graft = work.job(), None
    if graph := unoptimized.before_graft:
        log.info("Checking the graph before the graft")
        run_watched(graph, passes)
        before_graft = judge_graph(graph, partial(read_probes, ungrafted, graph.contract))
        _release(graph)
        if before_graft.verdict == "fail":
            _blame(before_graft, passes, ungrafted, work, machine)
    graph = unoptimized.graph
    if passes:
        log.info("Optimizing %d nodes", graph.op_counts().total())
    records = run_watched(graph, passes)
    graph.contract.write(work.bundle)
    folder = work.frozen if job.recipe.wanted_targets() else ungrafted.parent
    move_weights(graph, folder)
    if job.recipe.wanted_targets():
        write_handover(graph, folder)
    variant, skipped = _write_exact(with_weights(graph, folder), work, machine)
    give_back_memory(variant.size_bytes)
    log.info("Checking %s", variant.target)
    check = check_in_tensorflow(work.bundle, variant, work.reference, machine)
    give_back_memory(variant.size_bytes)
    if check.verdict != "fail":
        return _Built(records, variant, check, before_graft, skipped, [])
    fence_every_op(graph := with_weights(graph, folder))
    variant, skipped = _write_exact(graph, work, machine)
    _release(graph)
    fenced = check_in_tensorflow(work.bundle, variant, work.reference, machine)
    if fenced.verdict == "fail":
        _blame(check, passes, work.reference, work, machine)
    slower = f"So {Path(variant.file).name} keeps every op apart, which is slower."
    log.warning("%s", warning := " ".join([RUNTIME_REWRITES, *faults(check), slower]))
    return _Built(records, variant, fenced, before_graft, skipped, [warning])


def _write_exact(graph: Graph, work: Work, machine: Machine) -> tuple[Variant, dict[str, str]]:
    """Write graphdef, or savedmodel if the weights are too many for that. Also returns why graphdef was left out."""
    job = work.job()
    try:
        return write_variant(graph, "graphdef", work.bundle, job.recipe, machine), {}
    except TooLarge as error:
        if "graphdef" in job.recipe.targets or job.recipe.serve == "graphdef":
            advice = "The targets savedmodel, onnx and openvino hold more."
            raise Refused(f"Cannot convert {job.source.uri} to graphdef: {error}\n  {advice}") from error
        shutil.rmtree(work.bundle / "graphdef")
        skipped = {"graphdef": str(error)}
    return write_variant(graph, "savedmodel", work.bundle, job.recipe, machine), skipped


def _release(graph: Graph) -> None:
    graph.main, graph.functions = Body(), {}


def _blame(check: Judgement, passes: Sequence[Pass], reference: Path, work: Work, machine: Machine) -> NoReturn:
    """Freeze again and go step by step. Raises `BrokenPass` if leaving a pass out may help, or else `CheckFailed`."""
    log.info("Looking for the step that changed the numbers")
    unoptimized = unoptimized_graphs(work.job())
    graph = (
        unoptimized.graph if reference == work.reference or not unoptimized.before_graft else unoptimized.before_graft
    )
    probe = failing_probe(check, reference, graph.contract)
    if probe and probe.origin != "step":
        probes = [probe]
    else:  # a step fails only after those before it, and a graph that does not load fails on any probe
        every = read_probes(reference, graph.contract)
        probes = [item for item in every if item.origin == "step"] if probe else [next(every)]
    if judge_graph(graph, lambda: probes).verdict != "fail":
        run_watched(graph, passes, probes)
        stage = "Every step agrees with the source in memory, so writing the file introduced the fault."
    elif check.error and check.error.needs_onednn:
        raise Refused("\n  ".join(["The frozen graph cannot run on this machine.", *faults(check)]))
    elif graph is unoptimized.graph and unoptimized.before_graft:
        stage = (
            "The graph agrees with the source before the graft, so the graft introduced the fault: "
            "its function computes something else when it is traced than when it is run eagerly."
        )
    else:
        stage = (
            "The graph differs before any pass has run, so freezing introduced the fault, "
            "unless a layer computes something else when it is traced than when it is called."
        )
    # The input to keep is the one for the whole model, which has the same number in the other file.
    contract = unoptimized.graph.contract
    again = how_to_reproduce(failing_probe(check, work.reference, contract), contract, work, machine)
    raise CheckFailed(
        "\n  ".join(["The frozen graph does not compute what the source does.", *faults(check), stage, *again])
    )
