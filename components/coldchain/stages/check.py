"""Check: load each variant's written bytes in its own runtime, and compare with the source's outputs."""

import logging

from coldchain.checks.judge import worst
from coldchain.checks.variants import check_variant, require_pass, variant_digests
from coldchain.job import Machine, Work
from coldchain.report import write_report
from coldchain_registry.bundle import Checks, Manifest

log = logging.getLogger(__name__)


def check(work: Work, machine: Machine) -> None:
    manifest, earlier = Manifest.read(work.bundle), Checks.read(work.bundle)
    variants = {}
    for name, variant in manifest.variants.items():
        # The freeze stage has already loaded and judged the graph, if these are still the same bytes.
        result = earlier.variants.get(name)
        if result is None or result.files != variant_digests(work.bundle, name):
            log.info("Checking %s", name)
            result = check_variant(work.bundle, name, variant, work.reference, machine)
        require_pass(name, result)
        variants[name] = result
    verdict = worst(result.verdict for result in variants.values())
    earlier.model_copy(update={"verdict": verdict, "variants": variants}).write(work.bundle)
    for name, output in variants["graphdef"].outputs.items():
        if output.verdict == "inconclusive":
            log.warning('The check of output "%s" is inconclusive: %s.', name, output.reason)
    write_report(work.bundle)
