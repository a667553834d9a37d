"""Decompositions of the ops that keyword spotters start with. Each is a few matrix products."""

from typing import Any

import numpy as np
import tensorflow as tf

from coldchain.compiler.graph.node import Node
from coldchain.compiler.passes.lowering.complex_pairs import MAX_LENGTH
from coldchain.compiler.passes.lowering.rules import Rule
from coldchain.runtimes.arrays import Array


def _spectrogram(node: Node, samples: Any) -> Any:
    """From [samples, channels] to [channels, frames, bins], with a periodic Hann window padded to a power of two."""
    size, stride = node.attr("window_size"), node.attr("stride")
    if size > MAX_LENGTH:
        return None
    window = 0.5 - 0.5 * np.cos(2 * np.pi * np.arange(size) / size)
    waves = np.fft.rfft(np.diag(window), 1 << (size - 1).bit_length())
    samples = tf.ensure_shape(samples, [None, None])
    count = tf.maximum((tf.shape(samples)[0] - size) // stride + 1, 0)
    frames = tf.gather(tf.transpose(samples), tf.range(count)[:, None] * stride + tf.range(size), axis=1)
    real, imaginary = (frames @ part.astype(np.float32) for part in (waves.real, waves.imag))
    power = real * real + imaginary * imaginary
    return power if node.attr("magnitude_squared") else tf.sqrt(power)


def _mfcc(node: Node, power: Any, rate: Any) -> Any:
    """The cosine transform of the logarithm of mel bands. It takes a fixed sample rate."""
    if (known := tf.get_static_value(rate)) is None or power.shape.rank != 3 or power.shape[2] is None:
        return None
    bands = node.attr("filterbank_channel_count")
    limits = node.attr("lower_frequency_limit"), node.attr("upper_frequency_limit")
    angles = np.outer(np.arange(bands) + 0.5, np.arange(node.attr("dct_coefficient_count"))) * np.pi / bands
    energies = tf.sqrt(power) @ _mel_filters(power.shape[2], int(known), bands, *limits)
    return tf.math.log(tf.maximum(energies, 1e-12)) @ (np.sqrt(2 / bands) * np.cos(angles)).astype(np.float32)


def _mel_filters(bins: int, rate: int, bands: int, lowest: float, highest: float) -> Array:
    """Triangles that are evenly spaced in mels, over the same bins as in TensorFlow."""

    def mel(hertz: Any) -> Any:
        return 1127 * np.log1p(hertz / 700)

    step, index = rate / 2 / (bins - 1), np.arange(bins)
    corners = np.linspace(mel(lowest), mel(highest), bands + 2)
    triangles = 1 - np.abs(mel(index * step)[:, None] - corners[1:-1]) / (corners[1] - corners[0])
    used = (index >= int(1.5 + lowest / step)) & (index <= int(highest / step))
    filters: Array = (np.maximum(triangles, 0) * used[:, None]).astype(np.float32)
    return filters


RULES: dict[str, Rule] = {"AudioSpectrogram": _spectrogram, "Mfcc": _mfcc}
