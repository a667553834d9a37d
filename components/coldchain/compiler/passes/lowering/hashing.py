"""Hash integers as Keras's `Hashing` and `HashedCrossing` do, with no text and no 64-bit arithmetic.

`Hashing` takes FarmHash's Fingerprint64 of a number's decimal digits. `HashedCrossing` chains the numbers themselves.
"""

from collections.abc import Callable
from functools import partial, reduce
from operator import mul
from typing import Any

import numpy as np
import tensorflow as tf

from coldchain.compiler.graph.matching import operands
from coldchain.compiler.graph.model import Graph
from coldchain.compiler.graph.node import Node
from coldchain.compiler.graph.shapes import nodes_with_shapes
from coldchain.compiler.passes.lowering.decompositions.ragged import (
    row_lengths,
    row_starts,
    rows_and_places,
    sparse_layout,
)
from coldchain.compiler.passes.lowering.rules import apply_rules, build
from coldchain.compiler.passes.lowering.words64 import (
    carried,
    from_integers,
    modulo,
    rotated,
    shift_mix,
    times,
    word,
    xor,
)

_K0, _K1, _K2, _CHAIN = 0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F, 0xC6A4A7935BD1E995


def hash_integers(widest: Any) -> Callable[[Graph], bool]:
    """The pass for a target whose widest integer type is `widest`. Its domain keeps larger numbers out."""
    most_buckets = 2 ** (8 * widest.size - 9)

    def hashing(graph: Graph) -> bool:
        changed = apply_rules(graph, {"SparseCross": partial(_cross, widest, most_buckets)})
        for body, node, shapes in nodes_with_shapes(graph):
            if node.op != "StringToHashBucketFast" or not (numbers := operands(body, node.inputs[0], "AsString")):
                continue
            padded = body.nodes[node.inputs[0].node].attr("width") > 0
            if (
                body.dtype(numbers[0]) in (tf.int32, tf.int64)
                and not padded
                and node.attr("num_buckets") < most_buckets
            ):
                code = partial(_buckets, widest, node.attr("num_buckets"))
                node.become("Identity", build(graph, body, node.name, code, numbers, shapes), T=tf.int64)
                changed = True
        return changed

    return hashing


def _buckets(widest: Any, count: int, numbers: Any) -> Any:
    column = tf.reshape(numbers if numbers.dtype == tf.int32 else tf.cast(numbers, widest), [-1, 1])
    buckets = tf.reshape(tf.cast(modulo(_fingerprint(*_decimal(column)), count), tf.int64), tf.shape(numbers))
    return tf.ensure_shape(buckets, numbers.shape)


def _decimal(x: Any) -> tuple[Any, Any]:
    """Each number's characters from the last to the first, and how many there are."""
    negative = tf.cast(x < 0, x.dtype)
    size = tf.where(x < 0, -(x + 1), x)  # less one if it is negative, or the lowest number would not fit
    units = size % 10 + negative
    powers = (10 ** np.arange(len(str(x.dtype.max)) - 1)).astype(x.dtype.as_numpy_dtype)
    leading = (size // 10 + units // 10) // powers
    digits = tf.cast(tf.concat([units % 10, leading % 10, tf.zeros_like(x)], 1), tf.float32)
    count = 1 + tf.cast(tf.reduce_sum(tf.cast(leading > 0, tf.float32), 1, keepdims=True), tf.int32)
    characters = tf.where(tf.range(len(powers) + 2) < count, digits + ord("0"), float(ord("-")))
    return characters, count + tf.cast(negative, tf.int32)


def _fingerprint(backwards: Any, length: Any) -> Any:
    """For text of 1 to 32 bytes. It is worked out for each range of lengths, and then one result is chosen."""
    width = backwards.shape[1]
    last = tf.range(tf.shape(backwards)[0])[:, None] * width + length - 1

    def fetch(start: Any, count: int) -> Any:
        places = tf.maximum(last - start - np.arange(count, dtype=np.int32), 0)
        places = tf.minimum(places, tf.size(backwards) - 1)
        return tf.pad(tf.gather(tf.reshape(backwards, [-1]), places), [[0, 0], [0, 8 - count]])

    size = tf.cast(length, tf.float32) * word(1)
    factor, head, tail = carried(word(_K2) + 2 * size), fetch(0, 8), fetch(length - 8, 8)
    first = carried(head + word(_K2))
    u = tf.where(length < 8, size + 8 * fetch(0, 4), times(rotated(tail, 37), factor) + first)
    v = tf.where(length < 8, fetch(length - 4, 4), times(rotated(first, 25) + tail, factor))
    if width > 16:
        a, b, c = times(head, word(_K1)), fetch(8, 8), times(tail, factor)
        long_u = rotated(carried(a + b), 43) + rotated(c, 30) + times(fetch(length - 16, 8), word(_K2))
        u = tf.where(length > 16, long_u, u)
        v = tf.where(length > 16, a + rotated(carried(b + word(_K2)), 18) + c, v)
    u, v = carried(u), carried(v)
    mixed = shift_mix(times(xor(v, shift_mix(times(xor(u, v), factor))), factor))
    y, z = fetch(0, 1) + fetch(length // 2, 1)[:, :1] * word(256), size + 4 * fetch(length - 1, 1)
    short = shift_mix(xor(times(y, word(_K2)), times(z, word(_K0))))
    return times(tf.where(length < 4, short, mixed), tf.where(length < 4, word(_K2), factor))


def _cross(widest: Any, most_buckets: int, node: Node, *inputs: Any) -> Any:
    """Only for columns of integers. The outputs are indices, values and a shape."""
    count = node.attr("N")
    indices, values, shapes, dense = *(inputs[n * count :][:count] for n in range(3)), inputs[3 * count :]
    of_integers = all(x.dtype == tf.int64 for x in (*values, *dense))
    if not (of_integers and node.attr("hashed_output") and 0 < node.attr("num_buckets") < most_buckets):
        return None
    batch = tf.cast(shapes[0][0], tf.int32) if count else tf.shape(dense[0])[0]
    if count or any(x.shape[1:] != [1] for x in dense):
        lengths = [row_lengths(x[:, 0], batch) for x in indices] + [tf.fill([batch], tf.shape(x)[1]) for x in dense]
        columns = _combinations([tf.reshape(x, [-1]) for x in (*values, *dense)], lengths)
        places, shape = sparse_layout(reduce(mul, lengths))
    else:
        columns = list(dense)
        places, shape = tf.pad(tf.range(batch)[:, None], [[0, 0], [0, 1]]), tf.stack([batch, tf.minimum(batch, 1)])
    chain, result = word(_CHAIN), word(node.attr("hash_key") % 2**64)
    for column in columns:
        mixed = times(shift_mix(times(from_integers(tf.cast(column, widest)), chain)), chain)
        result = shift_mix(times(shift_mix(times(xor(xor(result, chain), mixed), chain)), chain))
    return [tf.cast(part, tf.int64) for part in (places, modulo(result, node.attr("num_buckets")), shape)]


def _combinations(values: list[Any], lengths: list[Any]) -> list[Any]:
    """Within each row, every choice of one value from each column. The last column changes fastest."""
    rows, number = rows_and_places(reduce(mul, lengths))
    chosen: list[Any] = []
    for column, sizes in zip(values[::-1], lengths[::-1], strict=True):
        size = tf.gather(sizes, rows)
        chosen.insert(0, tf.gather(column, tf.gather(row_starts(sizes), rows) + number % size)[:, None])
        number //= size
    return chosen
