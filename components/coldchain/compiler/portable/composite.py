"""Sparse and ragged tensors as named dense parts, and nested structures as flat names."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import tensorflow as tf

_SPARSE_PARTS = ("indices", "values", "dense_shape")


def _ragged_parts(ragged_rank: int) -> list[str]:
    """In the order of TensorFlow's own components: the values, then the splits from the outermost in."""
    return ["values", "row_splits", *(f"row_splits_{level}" for level in range(1, ragged_rank))]


def part_names(name: str, like: Any) -> list[str]:
    """The names of the dense parts of a tensor or a type spec."""
    if isinstance(like, (tf.SparseTensor, tf.SparseTensorSpec)):
        return [f"{name}/{part}" for part in _SPARSE_PARTS]
    if isinstance(like, (tf.RaggedTensor, tf.RaggedTensorSpec)):
        return [f"{name}/{part}" for part in _ragged_parts(like.ragged_rank)]
    return [name]


def to_parts(named: Mapping[str, Any]) -> dict[str, Any]:
    """Split named tensors, or type specs, into dense ones."""
    return {
        part: dense
        for name, value in named.items()
        for part, dense in zip(part_names(name, value), tf.nest.flatten(value, expand_composites=True))
    }


def _from_parts(specs: Mapping[str, Any], parts: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: tf.nest.pack_sequence_as(spec, [parts[part] for part in part_names(name, spec)], expand_composites=True)
        for name, spec in specs.items()
    }


def dense_call(
    call: Callable[[dict[str, Any]], dict[str, Any]], specs: Mapping[str, Any]
) -> Callable[..., dict[str, Any]]:
    """`call` as a function of its inputs' dense parts, in order, which gives its outputs' dense parts by name."""
    names = list(to_parts(specs))

    def dense_call(*tensors: Any) -> dict[str, Any]:
        return to_parts(call(_from_parts(specs, dict(zip(names, tensors)))))

    return dense_call


def leaves(structure: Any, path: tuple[str | int, ...] = ()) -> Iterator[tuple[tuple[str | int, ...], Any]]:
    """Each leaf of nested dicts and lists with the keys that lead to it, in the order of `tf.nest.flatten`."""
    if isinstance(structure, Mapping):
        for key in sorted(structure):
            yield from leaves(structure[key], (*path, str(key)))
    elif isinstance(structure, (list, tuple)):
        for key, item in zip(getattr(structure, "_fields", range(len(structure))), structure):
            yield from leaves(item, (*path, key))
    else:
        yield path, structure


def by_name(structure: Any, fallback: list[str], stem: str) -> dict[str, Any]:
    """Name each leaf by its dict keys if it has any, else by `fallback` if that has one for each, else by number."""
    found = [(path, leaf) for path, leaf in leaves(structure) if leaf is not None]
    named: dict[str, Any] = {}
    for index, (path, leaf) in enumerate(found):
        if any(isinstance(key, str) for key in path):
            base = "/".join(map(str, path))
        else:
            base = fallback[index] if len(fallback) == len(found) else f"{stem}_{index}"
        name, count = base, 0
        while name in named:
            count += 1
            name = f"{base}_{count}"
        named[name] = leaf
    return named
