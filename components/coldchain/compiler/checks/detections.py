"""Outputs named `boxes`, `scores` and `classes` are one set of detections, in whatever order they come."""

import zlib
from collections.abc import Mapping

import numpy as np

from coldchain.compiler.checks.differences import distances, largest
from coldchain.runtimes.arrays import Array, Arrays, is_float

DETECTION = ("boxes", "scores", "classes")
SPARE = "detections/spare"
"""The key in `Probe.ties` of the detections that come or go with how a tie is broken, as rows."""
SWAMPED = "detections/swamped"
"""In `Probe.ties` if so many scores tie that those are not all."""


def are_detections(outputs: Mapping[str, Array]) -> bool:
    """Whether there is a box, a score and a class for each of N detections, or for each of N in each image."""
    if not outputs.keys() >= set(DETECTION):
        return False
    boxes, scores, classes = (outputs[name] for name in DETECTION)
    fit = scores.ndim in (1, 2) and boxes.shape[:-1] == scores.shape == classes.shape
    return fit and is_float(boxes) and is_float(scores)


def as_rows(outputs: Mapping[str, Array]) -> Array:
    """One row of numbers for each detection: its image, class, score and box."""
    boxes, scores, classes = (outputs[name] for name in DETECTION)
    images = np.indices(scores.shape)[0] if scores.ndim > 1 else np.zeros(scores.shape)
    labels = text_codes(classes) if classes.dtype == object else classes
    columns = [part.reshape(-1, 1) for part in (images, labels, scores)] + [boxes.reshape(-1, boxes.shape[-1])]
    return np.hstack([part.astype(np.float64) for part in columns])


def text_codes(value: Array) -> Array:
    """A number for each string, the same in every process."""
    return np.array([zlib.crc32(item) for item in value.ravel()], np.float64).reshape(value.shape)


def allowances(outputs: Arrays, scales: Arrays, tolerances: Mapping[str, Array | float]) -> Array:
    """How far each column of a row may be off."""
    score, box = (
        float(np.max(scales.get(name, largest(outputs[name]))) * tolerances[name]) for name in DETECTION[1::-1]
    )
    return np.array([0, 0, score, *[box] * outputs["boxes"].shape[-1]])


def pair_up(expected: Array, found: Array, allowed: Array) -> Array:
    """For each expected row, the index of a found row of its own that equals it within `allowed`, or -1."""
    partners, free = np.full(len(expected), -1), np.ones(len(found), bool)
    both = min(len(expected), len(found))
    in_place = np.flatnonzero((distances(expected[:both], found[:both]) <= allowed).all(1))
    partners[in_place], free[in_place] = in_place, False
    for index in np.flatnonzero(partners < 0):
        alike = np.flatnonzero(free & (found[:, 1] == expected[index, 1]))
        apart = distances(expected[index], found[alike])
        close = (apart <= allowed).all(1)
        if close.any():
            partners[index] = alike[close][apart[close].sum(1).argmin()]
            free[partners[index]] = False
    return partners


def unpaired(expected: Array, found: Array, partners: Array) -> tuple[Array, Array]:
    """The rows that are missing, and those that are extra."""
    return expected[partners < 0], np.delete(found, partners[partners >= 0], axis=0)


def not_among(rows: Array, known: Array, allowed: Array) -> Array:
    return rows[[not (distances(row, known) <= allowed).all(1).any() for row in rows]] if len(rows) else rows


def complaint(missing: Array, extra: Array, allowed: Array, counts: tuple[int, int]) -> tuple[str, str]:
    """The output that is to blame for rows without a partner, and why."""
    if len(missing) != len(extra):
        row, how = (missing[0], "missing") if len(missing) > len(extra) else (extra[0], "extra")
        return "boxes", f"it has {counts[1]} detections and the source {counts[0]}; {_named(row)} is {how}"
    off = distances(missing[0], extra) > allowed
    nearest = (off[:, :3].sum(1) + off[:, 3:].any(1)).argmin()
    name = "boxes" if off[nearest, 3:].any() or off[nearest, 0] else "classes" if off[nearest, 1] else "scores"
    how = {"boxes": "moved", "classes": "relabelled", "scores": "scored differently"}[name]
    return name, f"{_named(missing[0])} is {how}: the nearest is {_named(extra[nearest])}"


def _named(row: Array) -> str:
    return f"the box [{', '.join(f'{value:.6g}' for value in row[3:])}] of class {row[1]:.0f} with score {row[2]:.5g}"
