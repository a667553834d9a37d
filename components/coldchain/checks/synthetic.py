"""Seeded inputs made from a graph's contract."""

from collections.abc import Iterator, Mapping

import numpy as np

from coldchain.arrays import Array, Arrays, numpy_dtype
from coldchain_registry.bundle import TensorSpec

_SIZES_AND_SCALES = ((1, 1.0), (2, 1.0), (3, 10.0), (8, 0.1))


def synthetic_feeds(inputs: Mapping[str, TensorSpec]) -> Iterator[Arrays]:
    random = np.random.default_rng(0)
    for size, scale in _SIZES_AND_SCALES:
        yield {name: _values(spec, size, scale, random) for name, spec in inputs.items()}


def _values(spec: TensorSpec, size: int, scale: float, random: np.random.Generator) -> Array:
    shape = [size if fixed is None else fixed for fixed in ((None,) if spec.shape is None else spec.shape)]
    if spec.dtype == "string":
        return np.asarray(random.choice(np.array([b"a", b"b c", b""], dtype=object), shape), dtype=object)
    values = random.normal(0, scale, shape) if "float" in spec.dtype else random.integers(0, 2, shape)
    return np.asarray(values).astype(numpy_dtype(spec.dtype))
