"""Named arrays as what a wrapper's `predict` takes: an array, a dict, a DataFrame or a list."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from coldchain.runtimes.arrays import Array, Arrays

Form = Callable[[Arrays], Any]
"""Raises if the arrays cannot be put that way."""


def forms_for(schema: Any, example: Any) -> list[Form]:
    """The ways to try, in order. `schema` is the MLflow signature's, if there is one."""
    if schema and schema.is_tensor_spec():
        return [partial(_tensors, schema.inputs)]
    if schema:  # a signature that came from a type hint stands for a list
        return [partial(_typed_frame, schema.inputs), _list]
    names = list(example.columns) if isinstance(example, pd.DataFrame) else None
    return [_array, partial(_frame, names), _dict, _list]


def _array(feed: Arrays) -> Array:
    if len(feed) != 1:
        raise ValueError(f"it is not known how it takes {', '.join(feed)}. Log the model with a signature")
    return _text(*feed.values())


def _dict(feed: Arrays) -> Arrays:
    return {name: _text(value) for name, value in feed.items()}


def _list(feed: Arrays) -> Any:
    return _array(feed).tolist() if len(feed) == 1 else _frame(None, feed).to_dict("records")


def _tensors(specs: Sequence[Any], feed: Arrays) -> Any:
    values = _in_order([spec.name for spec in specs], feed)
    typed = {spec.name: _cast(value, spec.type) for spec, value in zip(specs, values, strict=True)}
    return typed.get(None, typed)


def _frame(names: Sequence[Any] | None, feed: Arrays) -> Any:
    if names is None:
        names = list(feed) if len(feed) > 1 or _array(feed).ndim != 2 else range(_array(feed).shape[1])
    return pd.DataFrame(
        {name: _cells(_text(value), flat=True) for name, value in zip(names, _columns(names, feed), strict=True)}
    )


def _typed_frame(specs: Sequence[Any], feed: Arrays) -> Any:
    names = [number if spec.name is None else spec.name for number, spec in enumerate(specs)]
    columns = {}
    for name, spec, value in zip(names, specs, _columns(names, feed), strict=True):
        element = spec.type
        while hasattr(element, "dtype"):  # a column of arrays
            element = element.dtype
        columns[name] = _cells(_cast(value, element.to_numpy()), flat=element is spec.type)
    return pd.DataFrame(columns)


def _columns(names: Sequence[Any], feed: Arrays) -> list[Array]:
    """An array for each column. A single input's rows are spread over all the columns, in their order."""
    first = next(iter(feed.values()))
    if len(feed) == 1 < len(names) and first.shape[1:] == (len(names),):
        return list(first.T)
    return _in_order(names, feed)


def _cells(value: Array, *, flat: bool) -> Any:
    return value.ravel() if value.ndim == 1 or (flat and value.size == len(value)) else list(value)


def _in_order(names: Sequence[Any], feed: Arrays) -> list[Array]:
    """The arrays for `names`: by name, or by position if the two have no name in common."""
    if set(names) == feed.keys():
        return [feed[name] for name in names]
    if len(names) == len(feed) and feed.keys().isdisjoint(names):
        return list(feed.values())
    taken = ", ".join(str(name or "one array") for name in names[:12])
    raise ValueError(f"it takes {taken}{', ...' * (len(names) > 12)}, and the graph takes {', '.join(feed)}")


def _cast(value: Array, dtype: np.dtype[Any]) -> Array:
    """Cast to the signature's type, only if `predict` then gets the very values that the graph gets."""
    if value.dtype == object:
        return value if dtype.kind == "S" else _text(value).astype(dtype.kind if dtype.kind == "U" else object)
    with np.errstate(all="ignore"):
        cast = value.astype(dtype)
    if dtype.kind not in "biuf" or not np.array_equal(cast, value, equal_nan=True):
        raise ValueError(f"it takes {dtype.name}, which cannot hold the graph's {value.dtype.name} values")
    return cast


def _text(value: Array) -> Array:
    """Text as `str`, as callers pass it. Bytes that are no text, such as an encoded image, stay as they are."""
    if value.dtype != object:
        return value
    try:
        return np.array([item.decode() for item in value.flat], dtype=object).reshape(value.shape)
    except UnicodeDecodeError:
        return value
