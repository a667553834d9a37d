"""Unsigned 64-bit arithmetic that every runtime can do exactly.

A word is a row of eight bytes, lowest first, each held in a float32. No sum or product on the way passes 2**24.
"""

from typing import Any

import numpy as np
import tensorflow as tf

_BYTES = np.arange(8)
_BIT_VALUES = (2.0**_BYTES).astype(np.float32)
_SAME_PLACE = np.equal.outer(np.add.outer(_BYTES, _BYTES).ravel(), _BYTES).astype(np.float32)


def word(value: int) -> Any:
    return tf.constant([list(value.to_bytes(8, "little"))], tf.float32)


def carried(sums: Any) -> Any:
    """The word whose places hold these sums, less what overflows."""
    places, carry = [], 0.0
    for place in tf.split(sums, 8, 1):
        total = place + carry
        carry = tf.floor(total * (1 / 256))
        places.append(total - carry * 256)
    return tf.concat(places, 1)


def times(x: Any, y: Any) -> Any:
    return carried(tf.reshape(x[:, :, None] * y[:, None, :], [-1, 64]) @ _SAME_PLACE)


def xor(x: Any, y: Any) -> Any:
    return _from_bits(tf.abs(_bits(x) - _bits(y)))


def rotated(x: Any, distance: int) -> Any:
    """To the right."""
    return _from_bits(tf.gather(_bits(x), (np.arange(64) + distance) % 64, axis=1))


def shift_mix(x: Any) -> Any:
    """x ^ (x >> 47)"""
    bits = _bits(x)
    return _from_bits(tf.abs(bits - tf.pad(bits[:, 47:], [[0, 0], [0, 47]])))


def modulo(x: Any, divisor: int) -> Any:
    """As int32 for a divisor below 2**23, and otherwise as int64 for one below 2**55."""
    dtype = tf.int32 if divisor < 2**23 else tf.int64
    rest = tf.zeros([], dtype)
    for place in reversed(tf.split(tf.cast(x, dtype), 8, 1)):
        rest = (rest * 256 + place) % divisor
    return tf.reshape(rest, [-1])


def from_integers(x: Any) -> Any:
    """A column of int32 or int64 values, in two's complement."""
    size = x.dtype.size
    places = tf.cast(x // (256 ** np.arange(size)).astype(x.dtype.as_numpy_dtype) % 256, tf.float32)
    return places if size == 8 else tf.concat([places, tf.tile(tf.cast(x < 0, tf.float32) * 255, [1, 4])], 1)


def _bits(x: Any) -> Any:
    shifted = tf.floor(x[:, :, None] * (1 / _BIT_VALUES))
    return tf.reshape(shifted - 2 * tf.floor(shifted * 0.5), [-1, 64])


def _from_bits(bits: Any) -> Any:
    return tf.reduce_sum(tf.reshape(bits, [-1, 8, 8]) * _BIT_VALUES, 2)
