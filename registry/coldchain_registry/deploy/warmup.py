"""Choosing warm-up requests among a bundle's probes. A server refuses a model on which one of them fails."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from coldchain_registry.bundle import Contract, InputLimits, Variant, shape_fits

MAX_REQUESTS = 3
MAX_BYTES = 8 << 20


Array = npt.NDArray[Any]
Request = dict[str, Array]
"""Strings are held as objects of bytes, and bfloat16 as float32."""


def warmup_requests(probes: Path, contract: Contract, variant: Variant) -> list[Request]:
    """The first few probes of different shapes that the check has seen this variant run on."""
    chosen: dict[object, Request] = {}
    room, limits = MAX_BYTES, variant.domain.inputs if variant.domain else {}
    for feed in _feeds(probes, contract):
        shapes, size = tuple(value.shape for value in feed.values()), sum(value.nbytes for value in feed.values())
        usable = all(
            shape_fits(variant.input_shapes.get(name), value.shape) and _is_ordinary(value, limits.get(name))
            for name, value in feed.items()
        ) and (variant.target != "onnx" or all(map(_is_utf8, feed.values())))
        if usable and shapes not in chosen and size <= room:
            chosen[shapes] = {name: _restored(value) for name, value in feed.items()}
            room -= size
        if len(chosen) == MAX_REQUESTS:
            break
    return list(chosen.values())


def _feeds(probes: Path, contract: Contract) -> Iterator[Request]:
    """The inputs of each probe. docs/bundle-format.md describes the file."""
    with np.load(probes) as archive:
        keys: defaultdict[str, dict[str, str]] = defaultdict(dict)
        for key in archive.files:
            number, _, part, name = key.split("/", 3)
            if part == "inputs":
                keys[number][name] = key
        for names in keys.values():
            yield {name: archive[names[name]] for name in contract.inputs}


def _is_ordinary(value: Array, limits: InputLimits | None) -> bool:
    if not value.size:
        return False
    if value.dtype.kind == "S":
        return True
    if not np.isfinite(value).all():
        return False
    return limits is None or (
        (limits.lowest is None or float(value.min()) >= limits.lowest)
        and (limits.highest is None or float(value.max()) <= limits.highest)
    )


def _is_utf8(value: Array) -> bool:
    texts = value.ravel().tolist() if value.dtype.kind == "S" else []
    return all(text == text.decode(errors="ignore").encode() for text in texts)


def _restored(value: Array) -> Array:
    """Each string is stored with a closing dot."""
    if value.dtype.kind == "S":
        return np.array([item[:-1] for item in value.ravel().tolist()], dtype=object).reshape(value.shape)
    return value


def little_endian(value: Array) -> bytes:
    """The numbers in row-major order, as both servers take them."""
    return value.astype(value.dtype.newbyteorder("<")).tobytes()
