"""Choosing among the variants of a bundle, and loading one."""

import math
from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path

from coldchain.config.job import Machine
from coldchain.config.requirements import missing
from coldchain.config.targets import TARGETS
from coldchain.isolation.interpreters import Versions, installed_here
from coldchain.runtimes.arrays import Runner
from coldchain.runtimes.opening import open_variant
from coldchain.runtimes.processor import lacking_instructions
from coldchain_registry.bundle import Contract, Variant


def load_variant(
    bundle: Path, variant: Variant, contract: Contract, machine: Machine, threads: int = 0, checking: bool = True
) -> AbstractContextManager[Runner]:
    """Load a variant on the CPU. The runner raises `OutsideDomain` for an input that the variant declines."""
    options = {"threads": threads, "cpu_only": True, "machine": machine, "checking": checking}
    return open_variant(
        TARGETS[variant.target].find_runtime(), bundle, variant.model_dump(), contract.model_dump(), options
    )


def cannot_run(variant: Variant, versions: Versions = installed_here) -> str | None:
    """None if this machine has all that a variant needs, or else a sentence that says what it lacks."""
    return (
        missing(variant.target, versions, to_write=False)
        or (variant.front and missing("graphdef", versions))
        or lacking_instructions(variant.instructions)
    )


def by_speed(variants: Mapping[str, Variant]) -> list[str]:
    """The full-precision variants that a Python process can run and that keep every shape, fastest first."""
    runnable = {name for name, target in TARGETS.items() if target.runs_in_python}
    times = {
        name: variant.timing.p50_ms if variant.timing else math.inf
        for name, variant in variants.items()
        if variant.precision == "float32" and variant.target in runnable and not variant.input_shapes
    }
    return sorted(times, key=times.__getitem__)
