"""From what a caller has, such as a dict, a DataFrame or one array, to the arrays that the contract asks for."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from coldchain.runtimes.arrays import Array, Arrays, Json, as_array, numpy_dtype


def feeder(specs: Json) -> Callable[[Any, Mapping[str, Any]], Arrays]:
    """`feed_for` with these `specs`. Arrays of the types and shapes that last needed no change pass unchecked."""
    only = next(iter(specs)) if len(specs) == 1 else None
    has_text = any(spec["dtype"] == "string" for spec in specs.values())
    unchanged: list[tuple[Any, ...]] | None = None

    def feed(data: Any, named: Mapping[str, Any]) -> Arrays:
        nonlocal unchanged
        given: Any = named if data is None else None if named else data if type(data) is dict else {only: data}
        forms = given and [
            (name, value.dtype, value.shape, value.strides) if type(value) is np.ndarray else ()
            for name, value in given.items()
        ]
        if forms and forms == unchanged:
            return dict(given)
        fitted = feed_for(specs, data, named)
        if forms and not has_text and all(fitted.get(name) is value for name, value in given.items()):
            unchanged = forms
        return fitted

    return feed


def feed_for(specs: Json, data: Any, named: Mapping[str, Any] | None = None) -> Arrays:
    """`specs` are the inputs of signature.json. `named` adds inputs to `data`. Raises `ValueError` for a wrong one."""
    named = named or {}
    if isinstance(data, Mapping):
        named = {**data, **named}
    elif hasattr(data, "columns"):
        named = {**_from_table(data, {name: spec for name, spec in specs.items() if name not in named}), **named}
    elif data is not None:
        if named or len(specs) != 1:
            raise ValueError(f"The model takes its inputs by name: {', '.join(specs)}.")
        named = dict.fromkeys(specs, data)
    if named.keys() != specs.keys():
        raise ValueError(f"The model takes {sorted(specs)}, and was given {sorted(named, key=str)}.")
    return {name: _fitted(name, named[name], spec) for name, spec in specs.items()}


def _from_table(table: Any, specs: Json) -> dict[str, Any]:
    """The column of each input's name. A model's only input may instead be all the columns, from left to right."""
    columns = list(table.columns)
    if len(set(columns)) < len(columns):
        raise ValueError(f"The table has two columns named {next(c for c in columns if columns.count(c) > 1)!r}.")
    if not (missing := [name for name in specs if name not in columns]):
        return {name: table[name] for name in specs}
    if len(specs) > 1 or not columns:
        raise ValueError(f"The table has no column {', '.join(map(repr, missing))}. It has {columns[:20]}.")
    ((name, spec),) = specs.items()
    values = [_values(table[column], spec) for column in columns]
    if len(values) == 1 and (values[0].ndim > 1 or len(spec["shape"] or ()) == 1):
        return {name: values[0]}
    if any(value.ndim > 1 for value in values):
        raise ValueError(f"The table has no column {name!r}. It has {columns[:20]}.")
    return {name: _in_rows(np.column_stack(values), spec)}


def _values(given: Any, spec: Json) -> Array:
    """An array of the values. In a pandas column each cell may hold a list or an array, and a number may be missing."""
    if not hasattr(given, "isna") or given.ndim != 1:
        return np.asarray(given) if hasattr(given, "columns") else as_array(given)
    if given.isna().any():
        if "float" not in spec["dtype"]:
            raise ValueError(f"The column {given.name!r} has a missing value.")
        given = given.astype(object).where(given.notna(), math.nan)
    value = np.asarray(given)
    if value.dtype == object and value.size and not isinstance(value[0], (str, bytes)):
        try:
            return _in_rows(as_array(value.tolist()), spec)
        except ValueError as error:
            raise ValueError(f"The cells of the column {given.name!r} differ in shape.") from error
    return as_array(value)


def _in_rows(value: Array, spec: Json) -> Array:
    """A table holds each row flat, so give the rows their shape if the contract leaves no doubt of it."""
    row = (spec["shape"] or ())[1:]
    return (
        value.reshape(len(value), *row) if None not in row and row and value.shape[1:] == (math.prod(row),) else value
    )


def _fitted(name: str, given: Any, spec: Json) -> Array:
    """Runtimes differ in what they make of a wrong input, and some compute on without a word."""
    shape, is_text = spec["shape"], spec["dtype"] == "string"
    try:
        value = as_array(given) if isinstance(given, np.ndarray) else as_array(_values(given, spec))
        fitted = value.astype(numpy_dtype(spec["dtype"]), order="C", copy=False)
    except (ValueError, TypeError, OverflowError) as error:
        raise ValueError(f'Input "{name}" must be {_describe(spec)}: {error}') from error
    right_values = not value.size or (
        all(isinstance(item, bytes) for item in value.flat)
        if is_text
        else value.dtype.kind not in "OMm"
        and (fitted is value or "float" in spec["dtype"] or np.array_equal(fitted, value))
    )
    if value.ndim == 1 and shape and len(shape) > 1 and all(size == 1 for size in shape[1:]):
        fitted = fitted.reshape(len(value), *shape[1:])  # a column
    fits = shape is None or (
        len(shape) == fitted.ndim
        and all(size in (None, found) for size, found in zip(shape, fitted.shape, strict=True))
    )
    if not (fits and right_values):
        raise ValueError(f'Input "{name}" must be {_describe(spec)}, and is {value.dtype.name}{list(value.shape)}.')
    return fitted


def _describe(spec: Json) -> str:
    sizes = ["..."] if spec["shape"] is None else ["?" if size is None else str(size) for size in spec["shape"]]
    return f"{spec['dtype']}[{', '.join(sizes)}]"
