"""Running one variant over a labelled file. Only labels, slices and one output are kept."""

import logging
import unicodedata
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from coldchain.compiler.checks.loading import load_to_check
from coldchain.compiler.checks.probes.samples import Labelling, read_labelled
from coldchain.compiler.checks.probes.samples.fitting import batch_rows, batches
from coldchain.compiler.graph.errors import brief, raise_if_out_of_resources
from coldchain.config.evaluation import Subject
from coldchain.config.job import Machine
from coldchain.runtimes.arrays import Array, Arrays, Runner, is_float
from coldchain.runtimes.variants import cannot_run
from coldchain_registry.bundle import Contract, Manifest
from coldchain_registry.errors import CheckFailed, MissingExtra, UsageError, suggestion
from coldchain_registry.promotion.evaluation.options import EvaluationOptions

log = logging.getLogger(__name__)

MAX_SLICES = 1000
_NARROW_ROW_BYTES, _NARROW_BATCH_ROWS = 256, 512


@dataclass(frozen=True)
class Run:
    """A model's answers to a file, with one row for each of the file's."""

    uri: str
    file: str
    delimiter: str
    output: str
    numbers: Array
    """What to call each row in a message."""
    answers: Array
    labels: list[Array]
    """In the blocks that they were read in."""
    slices: dict[str, tuple[list[str], Array]]
    """For each column, its distinct values, and each row's place among them."""


def run_model(
    subject: Subject, data: Path, options: EvaluationOptions, machine: Machine, *, with_labels: bool = True
) -> Run:
    """Raises `CheckFailed` if the model declines a row or fails on it, since leaving rows out would flatter it."""
    contract, variant = Contract.read(subject.folder), Manifest.read(subject.folder).variants[subject.variant]
    if reason := cannot_run(variant):
        raise MissingExtra(reason)
    if not contract.inputs or contract.state:
        raise UsageError(f"{subject.uri} takes no input or carries state, so it cannot be judged row by row.")
    output = _chosen_output(contract, options.output, subject.uri)
    inputs = {
        name: spec.model_copy(update={"shape": variant.input_shapes.get(name, spec.shape)})
        for name, spec in contract.inputs.items()
    }
    blocks = read_labelled(data, inputs, Labelling(options.label, options.slices, options.features))
    block = next(blocks, None)  # what is wrong with a header shows before the runtime is imported
    assert block
    delimiter, numbers, answers, labels = block.delimiter, [], [], []
    slices = {column: _Slicer(column, data.name) for column in options.slices if with_labels}
    log.info("Running the %s variant of %s on %s", subject.variant, subject.uri, data.name)
    with load_to_check(subject.folder, variant, contract, machine, checking=False) as run:
        while block:
            row_bytes = sum(value[:1].nbytes for value in block.inputs.values())
            narrow = row_bytes <= _NARROW_ROW_BYTES and all(spec.dtype != "string" for spec in inputs.values())
            start, parts = 0, []
            for feed, count in batches(block.inputs, inputs, _NARROW_BATCH_ROWS if narrow else batch_rows(row_bytes)):
                where = f"rows {block.numbers[start]} to {block.numbers[start + count - 1]} of {data.name}"
                parts.append(_answer(run, feed, output, subject.uri, where)[:count])
                start += count
            answers += parts
            numbers.append(block.numbers.astype(np.uint32))
            labels += [block.others[options.label]] if with_labels else []
            for column, slicer in slices.items():
                slicer.add(block.others[column])
            block = next(blocks, None)
    if len({part.shape[1] for part in answers}) > 1:
        raise UsageError(f'Output "{output}" of {subject.uri} has more values for some rows than for others.')
    found = {column: (list(slicer.values), np.concatenate(slicer.codes)) for column, slicer in slices.items()}
    return Run(
        subject.uri, data.name, delimiter, output, np.concatenate(numbers), np.concatenate(answers), labels, found
    )


def _chosen_output(contract: Contract, wanted: str | None, uri: str) -> str:
    if wanted is None and len(contract.outputs) > 1:
        raise UsageError(f"{uri} has the outputs {', '.join(contract.outputs)}. Name the one to judge as output.")
    if wanted is not None and wanted not in contract.outputs:
        raise UsageError(f"{uri} has no output {wanted!r}.{suggestion(wanted, contract.outputs)}")
    return wanted or next(iter(contract.outputs))


def _answer(run: Runner, feed: Arrays, output: str, uri: str, where: str) -> Array:
    """The output, as one row of values for each row of the feed."""
    try:
        value = run(feed)[output]
    except Exception as error:  # each runtime has exceptions of its own
        raise_if_out_of_resources(error)
        raise CheckFailed(f"{uri} does not answer {where}: {brief(error)}") from error
    rows = max(len(item) if item.ndim else 1 for item in feed.values())
    if (
        (value.shape[:1] != (rows,) and rows > 1)
        or sum(size > 1 for size in value.shape[rows > 1 :]) > 1
        or not value.size
    ):
        raise UsageError(
            f'Output "{output}" of {uri} has the shape {list(value.shape)} for {where}. '
            "An evaluation needs one value for each row, or one score for each class."
        )
    return value.astype(np.float32 if is_float(value) and value.itemsize < 4 else value.dtype).reshape(rows, -1)


class _Slicer:
    """Numbers the distinct values of one column."""

    def __init__(self, column: str, file: str) -> None:
        self.column, self.file = column, file
        self.values: dict[str, int] = {}
        self.codes: list[Array] = []

    def add(self, cells: Array) -> None:
        if cells.size != len(cells):
            raise UsageError(f"The slice {self.column!r} of {self.file} has more than one value for each row.")
        codes = [self.values.setdefault(as_text(cell), len(self.values)) for cell in cells.ravel().tolist()]
        if len(self.values) > MAX_SLICES:
            raise UsageError(
                f"The slice column {self.column!r} of {self.file} has over {MAX_SLICES:,} values, which is the limit. "
                "Slice by a column that groups the rows."
            )
        self.codes.append(np.array(codes, np.uint16))


@lru_cache(maxsize=4 * MAX_SLICES, typed=True)
def as_text(cell: object) -> str:
    """A label or a slice's value, in one form however its spaces and accents were typed."""
    text = cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell)
    return " ".join(unicodedata.normalize("NFKC", text).split())
