"""Decompositions that stay accurate where the textbook ones cancel or overflow. They need only exp and log."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
import tensorflow as tf

from coldchain.compiler.passes.lowering.rules import Rule

_SMALL = 0.125


def _series(x: Any, coefficients: Sequence[float]) -> Any:
    """The polynomial with these coefficients, from the constant term up."""
    return reduce(lambda total, coefficient: total * x + float(coefficient), coefficients[-2::-1], coefficients[-1])


def _odd(x: Any, value: Any) -> Any:
    return tf.where(x < 0, -value, value)


def log1p(x: Any) -> Any:
    return tf.where(tf.abs(x) < _SMALL, x * _series(-x, [1 / n for n in range(1, 9)]), tf.math.log(1 + x))


def expm1(x: Any) -> Any:
    return tf.where(tf.abs(x) < _SMALL, x * _series(x, [1 / math.factorial(n) for n in range(1, 7)]), tf.exp(x) - 1)


def sigmoid(x: Any) -> Any:
    tail = 1 / (1 + tf.exp(tf.abs(x)))
    return tf.where(x > 0, 1 - tail, tail)


def softplus(x: Any) -> Any:
    return tf.nn.relu(x) + log1p(tf.exp(-tf.abs(x)))


def _scaled_erfc_coefficients() -> list[float]:
    """log(erfc(x) / t) + x**2 is nearly a polynomial in t = 1 / (1 + x / 2). This fits it."""
    x = np.linspace(0, 11, 400)
    t = 1 / (1 + x / 2)
    wanted = np.log(np.array(list(map(math.erfc, x))) / t) + x**2
    return list(map(float, np.polynomial.polynomial.polyfit(t - 0.5, wanted, 9)))


def erfc(x: Any) -> Any:
    t = 1 / (1 + tf.abs(x) / 2)
    tail = t * tf.exp(_series(t - 0.5, _scaled_erfc_coefficients()) - x * x)
    return tf.where(x < 0, 2 - tail, tail)


def erf(x: Any) -> Any:
    terms = [2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(7)]
    return tf.where(tf.abs(x) < 0.5, x * _series(x * x, terms), _odd(x, 1 - erfc(tf.abs(x))))


def _asinh(x: Any) -> Any:
    size = tf.abs(x)
    moderate = log1p(size + size * size / (1 + tf.sqrt(1 + size * size)))
    return _odd(x, tf.where(size > 1e4, tf.math.log(size) + math.log(2), moderate))


def _acosh(x: Any) -> Any:
    return tf.where(x > 1e4, tf.math.log(x) + math.log(2), log1p(x - 1 + tf.sqrt(x - 1) * tf.sqrt(x + 1)))


def _half_exp(x: Any) -> Any:
    return tf.exp(x - math.log(2))


RULES: dict[str, Rule] = {
    "Acosh": lambda node, x: _acosh(x),
    "Asinh": lambda node, x: _asinh(x),
    "Atanh": lambda node, x: (log1p(x) - log1p(-x)) / 2,
    "Cosh": lambda node, x: _half_exp(x) + _half_exp(-x),
    "Expm1": lambda node, x: expm1(x),
    "Log1p": lambda node, x: log1p(x),
    "Sinh": lambda node, x: tf.where(tf.abs(x) < 1, (expm1(x) - expm1(-x)) / 2, _half_exp(x) - _half_exp(-x)),
}
