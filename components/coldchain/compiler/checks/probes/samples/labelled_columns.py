"""Finding the columns of a table that also holds labels, and perhaps slices."""

import logging
from collections.abc import Mapping

from coldchain.compiler.checks.probes.samples.cells import is_number
from coldchain.compiler.checks.probes.samples.columns import (
    Columns,
    Layout,
    columns_by_name,
    columns_error,
    first_rows,
    input_width,
    normalized_name,
    rows_below,
    shown_names,
    used_columns,
)
from coldchain.compiler.checks.probes.samples.fitting import Inputs, Labelling, listed
from coldchain.compiler.checks.probes.samples.table_file import Row, Table
from coldchain_registry.errors import UsageError, suggestion

log = logging.getLogger(__name__)


def find_labelled_layout(table: Table, inputs: Inputs, labelling: Labelling, file: str) -> Layout:
    """The header is the widest of the first rows that name the label. The label never goes to the model."""
    head = first_rows(table)
    named = [number for number, cells in head.items() if _named(cells, labelling.label)]
    number = max(named or head, key=lambda number: len(head[number]))
    header = head[number]
    others = {name: find_column(header, name, role, file) for name, role in labelling.roles().items()}
    free = {column: cell for column, cell in header.items() if column != others[labelling.label]}
    if labelling.features:
        name = labelling.only_input(inputs)
        if input_width(inputs, name) not in (len(labelling.features), None):
            raise UsageError(f"{len(labelling.features)} features are listed, but the model takes {listed(inputs)}.")
        columns = {name: [find_column(free, feature, "feature", file) for feature in labelling.features]}
    elif not (columns := columns_by_name(free, inputs, file) or {}):
        if len(inputs) != 1 or any(spec.dtype == "string" for spec in inputs.values()):
            raise columns_error(header, inputs, file)
        columns = _remaining(free, set(others.values()), rows_below(table, number, file), inputs, file)
    return Layout(columns, number, table[number], max(header), others)


def find_column(header: Mapping[int, str], name: str, role: str, file: str) -> int:
    found = _named(header, name)
    if len(found) > 1:
        raise UsageError(f"{file} has more than one column for {name}: {shown_names(map(header.__getitem__, found))}.")
    if not found:
        names = [cell[:40] for cell in header.values()]
        raise UsageError(f"{file} has no {role} column {name!r}.{suggestion(name, names)}")
    return found[0]


def _named(header: Mapping[int, str], name: str) -> list[int]:
    stem = normalized_name(name).replace("_", "")
    exact = [column for column, cell in header.items() if cell == name]
    return exact or [
        column for column, cell in header.items() if stem and normalized_name(cell).replace("_", "") == stem
    ]


def _remaining(free: Row, slices: set[int], rows: Table, inputs: Inputs, file: str) -> Columns:
    """A single input takes the columns in their order, less those of text or of slices if it has no room for them."""
    (name,) = inputs
    numeric = {column for row in rows.values() for column, cell in row.items() if is_number(cell)}
    text = set() if inputs[name].dtype == "bool" else used_columns(rows) - numeric
    empty = free.keys() - used_columns(rows)
    width = input_width(inputs, name)
    choices = [text, text | slices, text | empty, text | slices | empty] if width else [text | slices]
    for left_out in choices:
        columns = [column for column in free if column not in left_out]
        if columns and width in (len(columns), None):
            log.info("Taking %s from the columns %s, in that order", name, shown_names(map(free.__getitem__, columns)))
            return {name: columns}
    raise UsageError(
        f"Besides its label {file} has {len(free)} columns, {shown_names(free.values())}, but the model takes "
        f"{listed(inputs)}.\n  List the model's as features, or call them {name}_0, {name}_1 and so on."
    )
