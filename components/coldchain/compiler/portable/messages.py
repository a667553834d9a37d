"""Arrays, tables and their containers as JSON, so that two environments can exchange them without a pickle."""

from __future__ import annotations

import base64
from collections.abc import Mapping
from typing import Any

import numpy as np


def encode(value: Any) -> Any:
    if hasattr(value, "numpy"):  # a tensor
        value = value.numpy()
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, (bool, int, float, str)):
        return value
    if isinstance(value, bytes):
        return {"bytes": base64.b64encode(value).decode()}
    if isinstance(value, np.ndarray):
        if value.dtype.kind in "OT":
            return {"objects": [encode(item) for item in value.flat], "shape": value.shape}
        dtype = value.dtype.name if value.dtype.kind == "V" else value.dtype.str  # bfloat16 has only a name
        return {"array": encode(value.tobytes()), "dtype": dtype, "shape": value.shape}
    if isinstance(value, Mapping):
        return {"dict": [[encode(key), encode(item)] for key, item in value.items()]}
    if isinstance(value, (list, tuple)):
        return {"list": [encode(item) for item in value]}
    if hasattr(value, "to_frame"):  # a Series
        value = value.to_frame()
    if hasattr(value, "columns"):
        return {"frame": [[encode(name), encode(column.to_numpy())] for name, column in value.items()]}
    return {"other": type(value).__name__}


def decode(message: Any) -> Any:
    if not isinstance(message, dict):
        return message
    if "bytes" in message:
        return base64.b64decode(message["bytes"])
    if "objects" in message:
        items = np.empty(len(message["objects"]), object)
        for index, item in enumerate(message["objects"]):
            items[index] = decode(item)
        return items.reshape(message["shape"])
    if "array" in message:
        return np.frombuffer(decode(message["array"]), message["dtype"]).reshape(message["shape"]).copy()
    if "dict" in message:
        return {decode(key): decode(item) for key, item in message["dict"]}
    if "list" in message:
        return [decode(item) for item in message["list"]]
    if "frame" in message:
        import pandas as pd

        columns = [pd.Series(decode(column), name=decode(name)) for name, column in message["frame"]]
        return pd.concat(columns, axis=1) if columns else pd.DataFrame()
    return object()
