"""Arrays in TF.js's own encoding of weights, which also carries inputs and outputs to Node and back."""

import struct

import numpy as np

from coldchain.runtimes.arrays import Array

_STORED = {"float32": "<f4", "int32": "<i4", "bool": "?", "complex64": "<c8"}
_TYPE_OF_KIND = {"i": "int32", "u": "int32", "b": "bool", "c": "complex64"}


def encode(value: Array) -> tuple[str, bytes]:
    """TF.js's type for `value`, and its bytes. Raises `ValueError` for an integer that does not fit."""
    if value.dtype == object:
        return "string", b"".join(struct.pack("<I", len(item)) + item for item in value.ravel())
    dtype = _TYPE_OF_KIND.get(value.dtype.kind, "float32")
    stored = value.astype(_STORED[dtype], copy=False)
    if dtype == "int32" and not np.array_equal(stored, value):
        raise ValueError("TF.js has only 32-bit integers, and an input does not fit in those.")
    return dtype, stored.tobytes()


def decode(data: bytes, dtype: str, shape: list[int]) -> Array:
    if dtype != "string":
        return np.frombuffer(data, _STORED[dtype]).reshape(shape)
    items, start = [], 0
    while start < len(data):
        end = start + 4 + struct.unpack_from("<I", data, start)[0]
        items.append(data[start + 4 : end])
        start = end
    return np.array(items, dtype=object).reshape(shape)
