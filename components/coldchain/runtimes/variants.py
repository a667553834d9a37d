"""Choosing among the variants of a bundle, and loading one."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from coldchain.config.job import Machine
from coldchain.config.targets import TARGETS
from coldchain.runtimes.arrays import Runner
from coldchain.runtimes.domain import with_domain_output, within_domain
from coldchain_registry.bundle import Contract, Variant


@contextmanager
def load_variant(
    bundle: Path, variant: Variant, contract: Contract, machine: Machine, threads: int = 0, checking: bool = True
) -> Iterator[Runner]:
    """Load a variant on the CPU. The runner raises `OutsideDomain` for an input that the variant declines."""
    fields, options = (
        variant.model_dump(),
        {"threads": threads, "cpu_only": True, "machine": machine, "checking": checking},
    )
    in_file = with_domain_output(contract.model_dump(), fields["domain"])
    with TARGETS[variant.target].find_runtime()(bundle / variant.file, in_file, options) as run:
        yield within_domain(run, fields)


def by_speed(variants: Mapping[str, Variant]) -> list[str]:
    """The full-precision variants that a Python process can run and that keep every shape, fastest first."""
    runnable = {name for name, target in TARGETS.items() if target.runs_in_python}
    times = {
        name: variant.timing.p50_ms if variant.timing else math.inf
        for name, variant in variants.items()
        if variant.precision == "float32" and variant.target in runnable and not variant.input_shapes
    }
    return sorted(times, key=times.__getitem__)
