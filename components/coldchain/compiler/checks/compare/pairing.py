"""Which input or output of a file made by another tool stands for which of the source's."""

from collections.abc import Callable, Mapping
from itertools import product

import numpy as np

from coldchain.compiler.checks.differences import distances, largest
from coldchain.compiler.checks.probes.samples.fitting import listed
from coldchain.runtimes.arrays import Array, Arrays
from coldchain_registry.bundle import TensorSpec
from coldchain_registry.errors import UsageError, suggestion

Specs = Mapping[str, TensorSpec]


def by_name(ours: Specs, theirs: Specs, specified: Mapping[str, str]) -> dict[str, str]:
    """Pairs that the user names, or whose names differ only by what converters add."""
    stripped = {name.removesuffix(":0").removeprefix("serving_default_"): name for name in theirs}
    stripped |= {name: name for name in theirs}
    pairs = {}
    for name in ours:
        wanted = specified.get(name, name)
        if (found := stripped.get(wanted, stripped.get(wanted.removesuffix(":0")))) is not None:
            pairs[name] = found
        elif name in specified:
            raise UsageError(f"The file has no {wanted!r} to match {name!r} with.{suggestion(wanted, theirs)}")
    return pairs


def pair_inputs(ours: Specs, theirs: Specs, specified: Mapping[str, str]) -> dict[str, str]:
    """The file's name for each input: by name, or else by type and shape where only one fits."""
    pairs = by_name(ours, theirs, specified)
    rest = [name for name in ours if name not in pairs]
    for other in [name for name in theirs if name not in pairs.values()]:
        fitting = [name for name in rest if len(ours) == len(theirs) == 1 or _alike(ours[name], theirs[other])]
        if len(fitting) != 1 or fitting[0] in pairs:
            raise UsageError(
                f"The source takes {listed(ours)}, and the file takes {listed(theirs)}.\n"
                "  Say which is which with --match SOURCE_NAME=FILE_NAME."
            )
        pairs[fitting[0]] = other
    return pairs


def pair_outputs(
    expected: Arrays, results: Callable[[], Arrays], named: dict[str, str], theirs: Specs
) -> dict[str, str]:
    """The file's name for each output. Those not in `named` are paired by value: `Identity_1` is no useful name."""
    pairs = dict(named)
    rest, others = (
        [name for name in expected if name not in pairs],
        [name for name in theirs if name not in pairs.values()],
    )
    found = results() if rest and len(others) > 1 else {}
    for name, other in sorted(product(rest, others), key=lambda pair: _distance(expected[pair[0]], found.get(pair[1]))):
        if name not in pairs and other not in pairs.values():
            pairs[name] = other
    return pairs


def _alike(ours: TensorSpec, theirs: TensorSpec) -> bool:
    if ours.dtype != theirs.dtype or ours.shape is None or theirs.shape is None:
        return ours.dtype == theirs.dtype
    sizes = zip(ours.shape, theirs.shape, strict=False)
    return len(ours.shape) == len(theirs.shape) and all(None in pair or pair[0] == pair[1] for pair in sizes)


def _distance(expected: Array, found: Array | None) -> tuple[bool, float]:
    if found is None or (expected.shape, expected.dtype) != (found.shape, found.dtype):
        return True, 0
    apart = np.nan_to_num(distances(expected, found), posinf=1e30)
    return False, float(
        apart.sum() / max(apart.size, 1) / (largest(expected) or 1 if expected.dtype.kind == "f" else 1)
    )
