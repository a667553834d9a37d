"""Outputs that hold what a suppression or a top-k selected, under any names: a row for each thing, best first.

A tie decides which thing is in a row, so it excuses that row in all of them. Suppression is greedy: up to the first tie
every runtime selects the same, and after a tie among many neither the rows nor their exact number are settled.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from coldchain.compiler.checks.differences import beyond
from coldchain.compiler.probe_file import Probe
from coldchain.runtimes.arrays import Array, Arrays, is_float

_MANY = 3  # tied rows in succession; two are a pair that changes places
_UNSEEN_ROWS = 2  # after a tie among many, a runtime may keep this many more or fewer than any noisy run did


def slack_key(output: str) -> str:
    """The key in `Probe.ties` that marks a selected output. It holds how far the size of each axis may be off."""
    return f"selected/{output}"


def tied_rows(selected: Arrays, runs: Sequence[Arrays], tolerance: float, *, greedy: bool, flat: bool) -> Arrays:
    """The ties of the `selected` outputs. `flat` says that the selection is one list, and not one for each example."""
    runs = [run for run in runs if all(run[name].ndim == value.ndim for name, value in selected.items())] or [selected]
    changed = {name: _changed(value, [run[name] for run in runs], tolerance) for name, value in selected.items()}
    slack = {name: 2 * np.ptp(np.array([run[name].shape for run in runs], int), 0) for name in selected}
    leading = _leading(selected.values(), flat=flat)
    listed = [name for name, value in selected.items() if leading and value.shape[: len(leading)] == leading]
    rows = np.zeros(leading, bool)
    for name in listed:
        rows |= changed[name].any(tuple(range(len(leading), changed[name].ndim)))
    unsettled = _after_many(rows) if greedy and leading else np.zeros(leading, bool)
    unseen = _UNSEEN_ROWS * int(unsettled.any())
    ties: Arrays = {}
    for name, value in selected.items():
        reach = np.where(changed[name] | bool(unseen), np.inf, 0)
        if name in listed:
            reach = np.where(rows | unsettled, np.inf, 0).reshape(leading + (1,) * (value.ndim - len(leading)))
            slack[name][len(leading) - 1] += unseen
        elif value.dtype.kind in "iu" and all(run[name].shape == value.shape for run in runs):  # a count
            reach = 2 * np.ptp(np.array([run[name] for run in runs], float), 0) + unseen
        ties |= {slack_key(name): slack[name]} | ({name: np.asarray(reach, np.float32)} if reach.any() else {})
    return ties


def of_one_length(probe: Probe, results: Arrays) -> tuple[Probe, Arrays]:
    """Cut both sides to the rows that both have, where ties explain that they have not the same number."""
    outputs, scales, ties, results = dict(probe.outputs), dict(probe.scales), dict(probe.ties), dict(results)
    for name, expected in probe.outputs.items():
        slack, shape = ties.get(slack_key(name)), results[name].shape
        if slack is None or shape == expected.shape or len(shape) != len(slack) or len(shape) != expected.ndim:
            continue
        if (np.abs(np.subtract(shape, expected.shape)) <= slack).all():
            common = _common([expected, results[name]])
            outputs[name], results[name] = expected[common], results[name][common]
            for part in (part for part in (scales, ties) if name in part):
                part[name] = np.broadcast_to(part[name], expected.shape)[common]
    return replace(probe, outputs=outputs, scales=scales, ties=ties), results


def _common(values: Sequence[Array]) -> tuple[slice, ...]:
    return tuple(slice(min(sizes)) for sizes in zip(*(value.shape for value in values), strict=True))


def _changed(expected: Array, values: Sequence[Array], tolerance: float) -> Array:
    """Which elements vary between runs. They are compared with the first run, so a fault in the graph is no tie."""
    common = _common([expected, *values])
    varies = any(value.shape != values[0].shape for value in values)
    changed = np.full(expected.shape, varies)
    changed[common] = np.any([beyond(values[0][common], value[common], tolerance) for value in values], 0)
    return changed


def _leading(values: Collection[Array], *, flat: bool) -> tuple[int, ...]:
    """The shape of the rows: their number, or the number of examples and that of each one's rows."""
    tables = [value for value in values if value.ndim > 1]
    deep = any(value.ndim > 2 for value in tables)
    if len({value.shape[:2] for value in tables}) == 1 and (deep or not flat):
        return tables[0].shape[:2]
    return max(values, key=lambda value: (value.ndim, is_float(value))).shape[:1]


def _after_many(rows: Array) -> Array:
    """The rows from the first at which many in succession are tied."""
    padded = np.concatenate([rows, np.zeros((*rows.shape[:-1], _MANY), bool)], -1)
    starts = np.all([padded[..., shift : shift + rows.shape[-1]] for shift in range(_MANY)], 0)
    return np.asarray(np.logical_or.accumulate(starts, -1))
