"""What a wrapper's `predict` returns, as named arrays. Containers and number types may change, and no value may."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from coldchain.runtimes.arrays import Array, Arrays, as_array, is_float, numpy_dtype
from coldchain_registry.bundle import TensorSpec
from coldchain_registry.errors import CheckFailed


class Mismatch(CheckFailed):
    """A wrapper's `predict` and the graph do not give the same answer."""


def named_outputs(result: Any, outputs: Mapping[str, TensorSpec]) -> Arrays:
    """Each part of `result` must be one of `outputs`: by name, or by position if it has no such name."""
    if isinstance(result, list) and result and all(isinstance(row, Mapping) for row in result):
        result = pd.DataFrame(result)
    elif isinstance(result, pd.Series):
        result = result.to_frame()
    is_table = isinstance(result, pd.DataFrame)
    if is_table or isinstance(result, Mapping):
        parts = list(result.items())
    elif isinstance(result, list | tuple) and len(outputs) > 1:
        parts = list(enumerate(result))
    else:
        parts = [("one array", result)]
    named = {key: value for key, value in parts if key in outputs}
    rest, unnamed = [value for key, value in parts if key not in outputs], [key for key in outputs if key not in named]
    if is_table and len(unnamed) == 1 < len(rest):
        rest = [list(zip(*rest, strict=True))]
    if len(rest) != len(unnamed) or len(named) + sum(key not in outputs for key, _ in parts) != len(parts):
        returned = ", ".join(str(key) for key, _ in parts[:12]) or "nothing"
        raise Mismatch(f"predict returns {returned}, and the graph gives {', '.join(outputs)}.")
    named |= dict(zip(unnamed, rest, strict=True))
    arrays = {name: _array(named[name], name, spec) for name, spec in outputs.items()}
    for name, spec in outputs.items():
        if is_table and arrays[name].ndim == 1 and len(spec.shape or ()) == 2:  # a column is either
            arrays[name] = arrays[name][:, None]
    return arrays


def _array(part: Any, name: str, spec: TensorSpec) -> Array:
    holder = object if spec.dtype == "string" else None  # NumPy's own strings would swallow numbers
    try:
        value = np.array(part.numpy() if hasattr(part, "numpy") else part, dtype=holder)
        value = np.array(value.tolist(), dtype=holder) if value.dtype == object else value
    except (ValueError, TypeError) as error:
        raise Mismatch(f'output "{name}": what predict returns is not an array.') from error
    if spec.dtype == "string":
        if all(isinstance(item, str | bytes) for item in value.flat):
            return as_array(value)
    elif value.dtype.kind in "biu" or is_float(value):
        with np.errstate(all="ignore"):
            cast = value.astype(numpy_dtype(spec.dtype))
        if is_float(cast) or np.array_equal(cast, value):
            return cast
    found = {"O": "Python objects", "U": "text", "S": "text"}.get(value.dtype.kind, value.dtype.name)
    raise Mismatch(f'output "{name}": predict returns {found}, and the graph gives {spec.describe()}.')
