"""Named arrays: what every source and every runtime takes and gives."""

from collections.abc import Callable
from typing import Any

import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]
Arrays = dict[str, Array]
Json = dict[str, Any]
Runner = Callable[[Arrays], Arrays]
"""A loaded model. Strings go in and come out as object arrays of bytes."""


def as_array(value: Any) -> Array:
    """An array in which any text is held as UTF-8 bytes objects, the way TensorFlow returns it."""
    array = np.asarray(value, dtype=object if isinstance(value, bytes) else None)
    if array.dtype.kind not in "USOT":
        return array
    items = [item.encode() if isinstance(item, str) else item for item in array.ravel().tolist()]
    return np.array(items, dtype=object).reshape(array.shape)


def numpy_dtype(name: str) -> np.dtype[Any]:
    """The NumPy type for a contract's dtype."""
    if name == "bfloat16":
        import ml_dtypes

        bfloat16: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
        return bfloat16
    return np.dtype(object if name == "string" else name)


def from_stored(value: Array, dtype: str) -> Array:
    """An array of a file of probes, where bfloat16 is widened and each string has a closing dot."""
    if dtype == "string":
        return np.array([item[:-1] for item in as_array(value).ravel()], dtype=object).reshape(value.shape)
    return value.astype(numpy_dtype(dtype), copy=False)


def is_float(array: Array) -> bool:
    return array.dtype.kind in "fc" or array.dtype.name == "bfloat16"


def keeping_types(run: Runner, contract: Json) -> Runner:
    """Outside TensorFlow, bfloat16 goes in and comes out as float32, and text comes back in several forms."""
    types = {spec["dtype"] for side in ("inputs", "outputs") for spec in contract[side].values()}
    if not types & {"bfloat16", "string"}:
        return run

    def restored(value: Array, dtype: str) -> Array:
        return as_array(value) if dtype == "string" else value.astype(numpy_dtype(dtype), copy=False)

    def converted(feed: Arrays) -> Arrays:
        results = run({name: x.astype("float32") if x.dtype.name == "bfloat16" else x for name, x in feed.items()})
        return {name: restored(value, contract["outputs"][name]["dtype"]) for name, value in results.items()}

    return converted
