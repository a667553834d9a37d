"""Check: load each variant's written bytes in its own runtime, compare with the source's outputs, and time them."""

import logging
import math
import shutil

from coldchain.compiler.checks.compare.files import judge_in_bundle
from coldchain.compiler.checks.compare.judge import worst
from coldchain.compiler.checks.compare.variants import faults, require_pass, variant_digests
from coldchain.compiler.checks.diagnose.failures import explained
from coldchain.compiler.checks.heats import time_in_heats
from coldchain.compiler.checks.timing import hardware, time_variants
from coldchain.compiler.precision.accuracy import check_accuracy
from coldchain.compiler.precision.budget import Budget, read_budget
from coldchain.compiler.precision.keeping import Entrant, best_at
from coldchain.compiler.precision.own_outputs import keep_own_outputs
from coldchain.compiler.report import write_report
from coldchain.compiler.targets.worker import end_worker_after, in_worker, shared_worker
from coldchain.config.job import Machine, Work
from coldchain.config.recipe import Recipe
from coldchain.config.recipe.targets import AUTO, FASTEST
from coldchain.config.targets import TARGETS
from coldchain.isolation import ChildRaised
from coldchain.runtimes.variants import by_speed
from coldchain_registry.bundle import Checks, Contract, Manifest, Timing, VariantCheck, own_outputs_file
from coldchain_registry.errors import CheckFailed, ColdchainError, Refused

log = logging.getLogger(__name__)


def check(work: Work, machine: Machine) -> None:
    recipe, manifest, earlier = work.job().recipe, Manifest.read(work.bundle), Checks.read(work.bundle)
    results: dict[str, VariantCheck] = {}
    skipped = dict(manifest.skipped)
    budget = read_budget(recipe, work.reference, Contract.read(work.bundle))
    with shared_worker():
        for name, variant in manifest.variants.items():
            try:
                if variant.target in skipped:
                    raise CheckFailed(f"The {variant.target} variant that it was made from was left out.")
                if variant.precision == "float32":
                    results[name] = _passed(work, name, earlier.variants.get(name), machine)
                else:
                    results[name] = _within_budget(work, name, budget, machine)
            except (Refused, CheckFailed) as error:  # what is skipped is signed, so it must be a fact about the model
                if name == manifest.exact or name in recipe.targets:
                    raise
                shutil.rmtree(work.bundle / name)
                skipped[name] = str(error)
            end_worker_after(variant.size_bytes)
        if recipe.serve not in (None, FASTEST, *results):
            why = skipped.get(str(recipe.serve)) or skipped.get(str(recipe.serve).partition("-")[0])
            raise Refused(f"The recipe serves {recipe.serve}, which was left out: {why}")
        kept = {name: manifest.variants[name] for name in results}
        manifest = manifest.model_copy(update={"variants": kept, "skipped": skipped})
        manifest.write(work.bundle)
        if AUTO in recipe.targets or sum(TARGETS[variant.target].runs_in_python for variant in kept.values()) > 1:
            manifest = _timed(work, manifest, recipe, machine)
    if AUTO in recipe.precisions:
        manifest = _only_the_best(work, manifest, recipe)
        results = {name: results[name] for name in manifest.variants}
    doubts = [
        f'Output "{output}" of {name}: {item.reason}.'
        for name, result in results.items()
        for output, item in result.outputs.items()
        if not item.supported
    ]
    manifest.model_copy(update={"warnings": [*manifest.warnings, *doubts]}).write(work.bundle)
    for doubt in doubts:
        log.warning("%s", doubt)
    exact = [result for name, result in results.items() if kept[name].precision == "float32"]
    verdict = worst(result.verdict for result in [*exact, earlier.before_graft] if result)
    earlier.model_copy(update={"verdict": verdict, "variants": results}).write(work.bundle)
    for name, output in results[manifest.exact].outputs.items():
        if output.verdict == "inconclusive":
            log.warning('The check of output "%s" is inconclusive: %s.', name, output.reason)
    for name, reason in skipped.items():
        log.warning("Left out %s: %s", name, reason)
    write_report(work.bundle)


def _passed(work: Work, name: str, earlier: VariantCheck | None, machine: Machine) -> VariantCheck:
    # The freeze stage has already loaded and judged the graph, if these are still the same bytes.
    result = earlier
    if result is None or result.files != variant_digests(work.bundle, name):
        log.info("Checking %s", name)
        result = judge_in_bundle(work.bundle, name, work.reference, machine)
        if earlier is None and result.error:
            raise Refused(
                f"Cannot convert {work.job().source.uri} to {name}: a file was written, but "
                f"{result.error.reason.rstrip('.')}.\n"
                "  Cut that part off with --input or --output, or leave this target out: "
                "TensorFlow runs the whole model."
            )
    require_pass(name, explained(result, name, work, machine))
    return result


def _within_budget(work: Work, name: str, budget: Budget, machine: Machine) -> VariantCheck:
    log.info("Checking %s", name)
    result = check_accuracy(work.bundle, name, work.reference, budget, machine)
    if result.verdict != "approximate":
        raise CheckFailed(" ".join(faults(result)) or f"{next(iter(result.outputs.values())).reason}.")
    in_worker(keep_own_outputs, work.bundle, name, machine, what=f"The {name} variant's runtime", machine=machine)
    return result


def _only_the_best(work: Work, manifest: Manifest, recipe: Recipe) -> Manifest:
    """Remove the lower precisions that are best at nothing, unless the recipe names them."""
    entrants = {
        name: Entrant(item.timing.p50_ms if item.timing else math.inf, item.size_bytes, item.instructions)
        for name, item in manifest.variants.items()
        if TARGETS[item.target].runs_in_python
    }
    exact = [entrants.pop(name) for name in list(entrants) if manifest.variants[name].precision == "float32"]
    titles, variants, warnings = best_at(entrants, exact), {}, []
    for name, variant in manifest.variants.items():
        if name in titles or variant.precision in ("float32", *recipe.precisions):
            variants[name] = variant.model_copy(update={"best_at": titles.get(name, [])})
        else:
            shutil.rmtree(work.bundle / name)
            (work.bundle / own_outputs_file(name)).unlink()
    if not any(title != "smallest" for won in titles.values() for title in won):
        warnings.append("No lower precision is both within the accuracy budget and faster than float32 here.")
    if manifest.search and not manifest.search.finished:
        warnings.append("The search ran out of time. With more --search-seconds it may find a faster variant.")
    for warning in warnings:
        log.warning("%s", warning)
    return manifest.model_copy(update={"variants": variants, "warnings": [*manifest.warnings, *warnings]})


def _timed(work: Work, manifest: Manifest, recipe: Recipe, machine: Machine) -> Manifest:
    log.info("Timing %s", ", ".join(manifest.variants))

    def time_together(names: list[str]) -> dict[str, Timing]:
        arguments = (work.bundle, names, work.reference, recipe, machine)
        found = in_worker(time_variants, *arguments, what="Timing the variants", machine=machine)
        end_worker_after(sum(manifest.variants[name].size_bytes for name in names))
        return dict(found)

    try:
        timings = time_in_heats(manifest.variants, time_together, with_leader=recipe.tunes())
    except (ColdchainError, ChildRaised) as error:  # the variants are checked, and as good without their times
        cause = str(error).strip().splitlines()[-1]
        warning = f"The variants have no timings, so {manifest.exact} counts as the fastest: {cause}"
        log.warning("%s", warning)
        return manifest.model_copy(update={"warnings": [*manifest.warnings, warning]})
    variants = {name: item.model_copy(update={"timing": timings.get(name)}) for name, item in manifest.variants.items()}
    return manifest.model_copy(update={"variants": variants, "fastest": by_speed(variants)[0], "hardware": hardware()})
