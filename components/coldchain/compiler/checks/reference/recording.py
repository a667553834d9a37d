"""Writing the source's answers to a file of probes, each with the scales, tolerances and ties that it is judged by."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path

import numpy as np

from coldchain.compiler.checks.differences import agree, widened
from coldchain.compiler.checks.probes.edges import Edges
from coldchain.compiler.checks.probes.synthetic.hints import draws_random_numbers
from coldchain.compiler.checks.reference.scales import Measured, scales_of
from coldchain.compiler.checks.reference.ties import tie_finder
from coldchain.compiler.checks.reference.tolerances import precisions
from coldchain.compiler.freezing.freeze import Frozen
from coldchain.compiler.probe_file import REAL, Origin, Probe, amend_probes, write_probes
from coldchain.config.recipe.checking import EVERY_OUTPUT
from coldchain.runtimes.arrays import Array, Arrays, Runner, is_float
from coldchain_registry.errors import UsageError, suggestion

_REPEATS = 6  # for a graph with random ops, whose runs may agree by chance
_SAMPLES_RUN_TWICE = 2  # batches of one file are alike, so the first ones speak for the rest


@dataclass(frozen=True)
class _Seen:
    origin: Origin
    mode: tuple[bytes, ...]
    """The values of the inputs that are a single flag or number, which may switch randomness on."""
    random: set[str]
    floats: dict[str, Measured]


def record(
    frozen: Frozen, answered: Iterable[Probe], chosen: Mapping[str, float], path: Path, edges: Edges | None = None
) -> Counter[str]:
    """Write the probes to `path`, and count them by origin. `chosen` holds the tolerances that the recipe sets."""
    outputs = frozen.graph.contract.outputs
    for name in chosen.keys() - {*outputs, EVERY_OUTPUT}:
        raise UsageError(f"A tolerance is set for {name!r}, and there is no such output.{suggestion(name, outputs)}")
    exactness = precisions(frozen.graph)
    usual = {name: item.tolerance for name, item in exactness.items()}
    tolerances = {name: np.asarray(chosen.get(name, chosen.get(EVERY_OUTPUT, usual[name]))) for name in outputs}
    rounding = min(item.rounding for item in exactness.values())
    repeats = _REPEATS if draws_random_numbers(frozen.graph) else 0
    seen: list[_Seen] = []

    def examined() -> Iterator[Probe]:
        for origin, probes in groupby(answered, lambda probe: probe.origin):
            kept, exact = (edges.values, edges.unrounded) if edges and origin == "edge" else (np.zeros(0), set())
            with tie_finder(
                frozen.graph, float(max(tolerances.values())), exact, made_up=origin not in REAL
            ) as find_ties:
                for probe in probes:
                    twice = probe.origin != "sample" or len(seen) < _SAMPLES_RUN_TWICE
                    nudged = {name: _nudged(value, rounding, kept) for name, value in probe.inputs.items() if twice}
                    seen.append(_examine(probe, frozen.reference if twice else None, nudged, usual, repeats))
                    yield replace(probe, tolerances=tolerances, ties=find_ties(probe.inputs, probe.outputs))

    counts = write_probes(path, examined())
    scales: list[Arrays] = [{} for _ in seen]
    for name in outputs:
        if name in seen[0].floats:
            for own, scale in zip(
                scales, scales_of([item.floats[name] for item in seen], exactness[name]), strict=True
            ):
                own[name] = scale
        # Two runs of a random model can agree by chance, so one that does not speaks for all in the same mode.
        random = {item.mode for item in seen if name in item.random}
        for own, item in zip(scales, seen, strict=True):
            own |= {name: np.asarray(np.inf)} if item.mode in random else {}
    amend_probes(path, (Probe(item.origin, {}, scales=own) for item, own in zip(seen, scales, strict=True)))
    return counts


def _examine(
    probe: Probe, source: Runner | None, moved: Arrays, tolerances: Mapping[str, float], repeats: int
) -> _Seen:
    """Measure the source's response to `moved` inputs, a rounding away, and rerun the probe to detect randomness."""

    def differing(results: Arrays) -> set[str]:
        return {name for name in results if not agree(probe.outputs[name], results[name], tolerances[name] / 2)}

    nudged: Arrays = {}
    random: set[str] = set()
    if source:
        with suppress(Exception):  # the source's own code runs here, and may raise anything
            nudged = source(moved)
        for _ in range(repeats or int(not nudged or bool(differing(nudged)))):
            random |= differing(source(probe.inputs))
    mode = tuple(value.tobytes() for value in probe.inputs.values() if not value.ndim and value.dtype != object)
    floats = {
        name: Measured.of(value, nudged.get(name), real=probe.origin in REAL, edge=probe.origin == "edge")
        for name, value in probe.outputs.items()
        if is_float(value)
    }
    return _Seen(probe.origin, mode, random, floats)


def _nudged(value: Array, rounding: float, kept: Array) -> Array:
    """`value` moved by one rounding, except for `kept`, whole numbers (ids or marks) and scalars (switches)."""
    if not is_float(value) or value.dtype.kind == "c" or not value.ndim:
        return value
    exact = widened(value)
    moved = exact * (1 + rounding * np.random.default_rng(0).choice([-1, 1], value.shape))
    return np.where((exact == np.floor(exact)) | np.isin(exact, kept), exact, moved).astype(value.dtype)
