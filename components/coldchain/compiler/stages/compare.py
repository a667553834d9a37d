"""Compare: do a bundle's model files, or a single one, compute what a source does? Nothing is built or changed."""

import logging
from collections.abc import Mapping
from pathlib import Path

from google.protobuf.message import DecodeError

from coldchain.compiler.checks.compare.files import judge_in_bundle, judge_paired, judge_single_file
from coldchain.compiler.checks.compare.judge import DOES_NOT_LOAD, crashed, failed, worst
from coldchain.compiler.checks.compare.onednn import check_in_tensorflow
from coldchain.compiler.checks.diagnose.divergence import first_divergence
from coldchain.compiler.checks.diagnose.failures import failing_probe, how_to_reproduce
from coldchain.compiler.checks.diagnose.faulty_pass import RUNTIME_REWRITES, judge_graph
from coldchain.compiler.checks.probes.samples.fitting import listed
from coldchain.compiler.graph.calls import inline_calls
from coldchain.compiler.graph.graphdef import from_skeleton
from coldchain.compiler.graph.model import Graph
from coldchain.compiler.graph.node import Tensor
from coldchain.compiler.passes.optimize import OPTIMIZATIONS, run_passes
from coldchain.compiler.precision.accuracy import check_accuracy
from coldchain.compiler.precision.budget import read_budget
from coldchain.compiler.sources import frozen_graph
from coldchain.compiler.sources.base import Request
from coldchain.compiler.sources.guess_inputs_outputs import likely_outputs
from coldchain.compiler.sources.safety import scan_call
from coldchain.compiler.stages.unoptimized import unoptimized_graphs
from coldchain.compiler.targets.savedmodel import read_graph
from coldchain.compiler.targets.worker import in_worker, shared_worker
from coldchain.config.job import Machine, Work
from coldchain.config.recipe import Recipe
from coldchain.config.requirements import missing
from coldchain.config.targets import IN_TENSORFLOW
from coldchain_registry.bundle import Checks, Contract, Manifest, Variant, VariantCheck
from coldchain_registry.errors import CheckFailed, MissingExtra, Refused, UsageError, suggestion

log = logging.getLogger(__name__)

TARGET_BY_SUFFIX = {".pb": "graphdef", ".pbtxt": "graphdef", ".onnx": "onnx", ".tflite": "litert"}

Judged = tuple[VariantCheck, Graph | None]
"""A verdict and, for a GraphDef that failed, its graph under the source's names."""


def compare(work: Work, path: Path, specified: Mapping[str, str], machine: Machine) -> Checks:
    """`specified` gives a single file's name for some of the source's inputs and outputs."""
    if not path.is_dir() and path.suffix.lower() not in TARGET_BY_SUFFIX:
        raise UsageError(f"{path.name} is neither a bundle's folder nor a .pb, .onnx or .tflite file.")
    job, variants = work.job(), Manifest.read(path).variants if path.is_dir() else {}
    for target in [variant.target for variant in variants.values()] or [TARGET_BY_SUFFIX[path.suffix.lower()]]:
        if reason := missing(target, to_write=False):
            raise MissingExtra(reason)
    try:
        unoptimized = unoptimized_graphs(job, work.reference, verb="compare")
    except CheckFailed as error:  # a wrapper does what its network and these grafts do not
        check = VariantCheck(verdict="fail", outputs={}, diagnosis=[line.strip() for line in str(error).splitlines()])
        return Checks(verdict="fail", probes={}, variants=dict.fromkeys(variants or [path.name], check))
    contract, results = unoptimized.graph.contract, {}
    names = [*contract.inputs, *contract.outputs]
    for name in specified.keys() - set(names):
        raise UsageError(f"The source has no input or output {name!r} to match.{suggestion(name, names)}")
    with shared_worker():
        for name in variants or [path.name]:
            log.info("Checking %s", name)
            try:
                if variants:
                    check, suspect = _in_bundle(path, name, variants[name], contract, work, machine)
                else:
                    check, suspect = _single_file(path, specified, contract, work, machine)
            except Refused as error:
                raise Refused(f"Cannot run {name}: {error}") from error
            if check.verdict == "fail":
                probe, diagnosis = failing_probe(check, work.reference, contract), []
                if (
                    probe
                    and suspect
                    and judge_graph(suspect, [probe].copy).verdict != "fail"
                    and probe.origin != "step"
                ):
                    diagnosis = [f"{RUNTIME_REWRITES} `coldchain freeze` writes one that it cannot mistake."]
                elif probe and suspect:
                    run_passes(optimized := unoptimized.graph.copy(), OPTIMIZATIONS)
                    diagnosis = first_divergence([unoptimized.graph, optimized], suspect, probe, check)
                rest = [str(path), *(f"--match={ours}={theirs}" for ours, theirs in specified.items())]
                diagnosis += how_to_reproduce(probe, contract, work, machine, rest)
                check = check.model_copy(update={"diagnosis": diagnosis})
            results[name] = check
    assert unoptimized.recorded
    lower = {name for name, variant in variants.items() if variant.precision != "float32"}
    verdict = worst(check.verdict for name, check in results.items() if name not in lower or check.verdict == "fail")
    return Checks(verdict=verdict, variants=results, **vars(unoptimized.recorded))


def _in_bundle(bundle: Path, name: str, variant: Variant, contract: Contract, work: Work, machine: Machine) -> Judged:
    theirs, recipe = Contract.read(bundle), work.job().recipe
    for verb, ours, found in (("takes", contract.inputs, theirs.inputs), ("gives", contract.outputs, theirs.outputs)):
        if {key: spec.dtype for key, spec in ours.items()} != {key: spec.dtype for key, spec in found.items()}:
            return failed(contract, f"the bundle {verb} {listed(found)}, and the source {listed(ours)}"), None
    if variant.precision != "float32":
        return check_accuracy(bundle, name, work.reference, read_budget(recipe, work.reference, theirs), machine), None
    if variant.target not in IN_TENSORFLOW:
        return judge_in_bundle(bundle, name, work.reference, machine), None
    try:
        graph = from_skeleton(read_graph(bundle / variant.file, variant.target, theirs), theirs)
        inline_calls(graph)
    except (OSError, DecodeError, KeyError, ValueError) as error:
        return crashed(contract, DOES_NOT_LOAD, error), None
    scan_call(graph, bundle, recipe.trust_source)
    if variant.target == "savedmodel":
        return judge_in_bundle(bundle, name, work.reference, machine), None
    return check_in_tensorflow(bundle, variant, work.reference, machine), graph


def _single_file(file: Path, specified: Mapping[str, str], contract: Contract, work: Work, machine: Machine) -> Judged:
    target, graph = TARGET_BY_SUFFIX[file.suffix.lower()], None
    if target == "graphdef":
        source = frozen_graph.load(Request(file, _cut_points(file, contract, work.job().recipe, specified)))
        signature = source.graph.contract
        check, inputs, outputs = judge_paired(source.run, signature, contract, work.reference, specified)
        graph = source.graph
        graph.contract = Contract(
            inputs={ours: signature.inputs[theirs] for ours, theirs in inputs.items()},
            outputs={ours: signature.outputs[theirs] for ours, theirs in outputs.items()},
        )
    else:
        arguments = (target, file, contract, work.reference, dict(specified))
        what = f"The runtime of {file.name}"
        check, inputs, outputs = in_worker(judge_single_file, *arguments, what=what, machine=machine)
    if guessed := [f"{theirs} for {ours}" for ours, theirs in (inputs | outputs).items() if ours != theirs]:
        log.info("Took the file's %s", ", ".join(guessed))
    return check, graph


def _cut_points(file: Path, contract: Contract, recipe: Recipe, specified: Mapping[str, str]) -> Recipe:
    """Where to cut a GraphDef: at the tensors named like the source's inputs and outputs, or at likely ones."""
    graph_def = frozen_graph.outline(Request(file, Recipe())).graph_def
    assert graph_def
    body = from_skeleton(graph_def).main

    def found(names: Mapping[str, object], cuts: Mapping[str, str]) -> dict[str, str]:
        tensors = {name: specified.get(name, cuts.get(name, name)) for name in names}
        return {
            specified.get(name, name): tensor
            for name, tensor in tensors.items()
            if name in specified or Tensor.parse(tensor).node in body.nodes
        }

    inputs, outputs = found(contract.inputs, recipe.inputs), found(contract.outputs, recipe.outputs)
    if len(outputs) < len(contract.outputs):
        named = set(map(Tensor.parse, outputs.values()))
        outputs |= {tensor.node: str(tensor) for tensor in likely_outputs(body) if tensor not in named}
    return Recipe(
        inputs=inputs if len(inputs) == len(contract.inputs) else {},
        outputs=outputs,
        pins={tensor: value for tensor, value in recipe.pins.items() if Tensor.parse(tensor).node in body.nodes},
        trust_source=recipe.trust_source,
    )
