"""What the labels say: the task, and each row's class or number."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from coldchain.compiler.checks.probes.samples.cells import FLAGS, NumberReader, is_number
from coldchain.compiler.evaluation.running import Run, as_text
from coldchain.runtimes.arrays import Array, is_float
from coldchain_registry.errors import UsageError
from coldchain_registry.promotion.evaluation.options import EvaluationOptions, Task

log = logging.getLogger(__name__)

MAX_CLASSES = 100_000
_WHOLE = re.compile(r"\+?(-?[0-9]{1,18})(?:[.,]0{1,2}|[.,]0{4,}|\.0+e\+00)?")
_NAME_LENGTH = 200


@dataclass(frozen=True)
class Truth:
    task: Task
    classes: list[str]
    """Empty for regression."""
    labels: Array
    """Each row's number, or its class's place in `classes`."""


def class_key(text: str) -> str:
    """One spelling for a class that is a number or a flag: 1, 1.0, TRUE and yes are all "1"."""
    if whole := _WHOLE.fullmatch(text):
        return str(int(whole[1]))
    return str(int(FLAGS[text.lower()])) if text.lower() in FLAGS else text


def read_truth(run: Run, options: EvaluationOptions, regression: bool | None) -> Truth:
    """`regression` is what the metrics imply, if they do. The task that was named comes first, and the labels last."""
    if options.task or options.classes:
        regression = options.task == "regression"
    elif regression is None:
        regression = _seems_regression(run)
    if regression:
        return Truth("regression", [], _numbers(run, options.label))
    found, codes = _distinct(run, options.label)
    width = run.answers.shape[1]
    if options.classes:
        classes = list(options.classes)
    elif is_float(run.answers) or width > 1:
        classes = [str(number) for number in range(max(width, 2))]
    else:  # the model names a class, so the labels say which there are
        keys = set(map(class_key, found))
        classes = ["0", "1"] if keys <= {"0", "1"} else sorted(keys, key=lambda key: (len(key), key))
    places = class_places(found, classes)
    if unknown := [code for code, place in enumerate(places) if place < 0]:
        row = run.numbers[np.argmax(codes == unknown[0])]
        advice = "" if options.classes else "\n  Give classes, in the order of the model's scores, or another task."
        raise UsageError(
            f"The label column {options.label!r} of {run.file} has unknown classes: "
            f"{_some(found[code] for code in unknown)} (first in row {row}). The model's are {_some(classes)}.{advice}"
        )
    task: Task = "binary" if len(classes) == 2 and options.task != "multiclass" else "multiclass"
    if options.task not in (None, task):
        raise UsageError(f"The task is binary, but there are {len(classes)} classes.")
    return Truth(task, classes, np.array(places, np.int32)[codes])


def class_places(names: Iterable[str], classes: Sequence[str]) -> list[int]:
    """Each name's place among `classes`, or -1."""
    exact = {as_text(name): place for place, name in enumerate(classes)}
    alike = {class_key(name): place for name, place in exact.items()}
    return [exact.get(name, alike.get(class_key(name), -1)) for name in names]


def slice_rows(run: Run, column: str) -> dict[str, Array]:
    """The rows of each value of a slice column, in the order of the values."""
    values, codes = run.slices[column]
    groups = np.split(np.argsort(codes, kind="stable").astype(np.uint32), np.cumsum(np.bincount(codes))[:-1])
    if long := [value for value in values if len(value) > _NAME_LENGTH]:
        raise UsageError(f"The slice column {column!r} has a value over {_NAME_LENGTH} characters: {_some(long[:1])}.")
    spellings = Counter(value.casefold() for value in values)
    if alike := [value for value in values if spellings[value.casefold()] > 1]:
        log.warning("The slices %s of %r differ only in case, and are judged apart.", _some(alike), column)
    pairs = sorted(zip(values, groups, strict=True), key=lambda pair: _natural(pair[0]))
    return dict(pairs)


def _natural(text: str) -> list[tuple[int, str]]:
    return [(len(part) if part.isdigit() else 0, part) for part in re.split(r"([0-9]+)", text)]


def _seems_regression(run: Run) -> bool:
    """One number a row is a class's score if the labels are text, mostly 0 and 1, or whole while it is within 0..1."""
    if run.answers.shape[1] > 1 or not is_float(run.answers):
        return False
    texts = [as_text(cell) for block in run.labels for cell in block[:: len(run.labels)].ravel().tolist()]
    keys = [class_key(text) for text in texts if text]
    if 2 * sum(map(is_number, keys)) <= len(keys):
        return False
    if any(is_number(key) and not _WHOLE.fullmatch(key) for key in keys):
        return True
    flags = len(set(keys)) <= 2 or sum(key in ("0", "1") for key in keys) >= 0.9 * len(keys)
    return not (flags or (run.answers.min() >= 0 and run.answers.max() <= 1))


def _blocks(run: Run, label: str, *, one_hot: bool) -> Iterator[tuple[Array, Array]]:
    """The labels with their row numbers."""
    start = 0
    for block in run.labels:
        numbers, values = run.numbers[start : start + len(block)], block.reshape(len(block), -1)
        start += len(block)
        if values.shape[1] == 1:
            yield numbers, values[:, 0]
        elif one_hot and values.dtype.kind in "biuf" and np.isin(values, (0, 1)).all() and (values.sum(1) == 1).all():
            yield numbers, values.argmax(1)
        else:
            raise UsageError(f"The label {label!r} of {run.file} must have one value for each row, or be one-hot.")


def _numbers(run: Run, label: str) -> Array:
    reader, parts = NumberReader(run.delimiter), []
    for numbers, block in _blocks(run, label, one_hot=False):

        def place(position: int, numbers: Array = numbers) -> str:
            return f"The label {label!r} in row {numbers[position]} of {run.file}"

        if block.dtype.kind in "biuf":
            values = block.astype(np.float64)
        else:
            texts = block.astype("T").tolist()
            if "" in texts:
                raise UsageError(f"{place(texts.index(''))} is empty.")
            values = reader.read(texts, place)
        for position in np.flatnonzero(~np.isfinite(values))[:1]:
            raise UsageError(f"{place(position)} is {values[position]}. Leave out the rows that have no label.")
        parts.append(values)
    reader.finish()
    return np.concatenate(parts)


def _distinct(run: Run, label: str) -> tuple[list[str], Array]:
    """The distinct labels as text, and each row's place among them."""
    found: dict[str, int] = {}
    parts = []
    for numbers, block in _blocks(run, label, one_hot=True):
        parts.append(np.array([found.setdefault(as_text(cell), len(found)) for cell in block.tolist()], np.int32))
        if "" in found:
            row = numbers[np.argmax(parts[-1] == found[""])]
            raise UsageError(f"The label {label!r} in row {row} of {run.file} is empty.")
        if len(found) > MAX_CLASSES:
            raise UsageError(f"The label {label!r} of {run.file} has over {MAX_CLASSES:,} classes. Is it a regression?")
    return list(found), np.concatenate(parts)


def _some(names: Iterable[str]) -> str:
    shown = [repr(name[:40]) for name in names]
    return ", ".join(shown[:12]) + (f" and {len(shown) - 12:,} more" if shown[12:] else "")
