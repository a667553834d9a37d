"""Made-up records, sounds and pictures, for models that decode their own input."""

import io
import wave

import numpy as np
import tensorflow as tf
from PIL import Image

from coldchain.runtimes.arrays import Array, Arrays

_SAMPLE_RATE = 16000


def example(features: Arrays) -> bytes:
    record = tf.train.Example()
    for key, values in features.items():
        kind = {"O": "bytes_list", "f": "float_list"}.get(values.dtype.kind, "int64_list")
        getattr(record.features.feature[key], kind).value.extend(values.tolist())
    return bytes(record.SerializeToString(deterministic=True))


def wav(random: np.random.Generator, samples: int, channels: int) -> bytes:
    """A few tones that swell and fade, over noise. A count of -1 is any count."""
    time = np.arange(samples if samples > 0 else _SAMPLE_RATE)[:, None] / _SAMPLE_RATE
    pitches, swells = random.uniform(100, 3000, 4), random.uniform(0.5, 4, 4)
    tones = (np.sin(2 * np.pi * pitches * time) * np.sin(np.pi * swells * time) ** 2).mean(1, keepdims=True)
    sound = 0.8 * tones + random.uniform(-0.05, 0.05, (len(time), max(channels, 1)))
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((sound.shape[1], 2, _SAMPLE_RATE, len(sound), "NONE", ""))
        writer.writeframes((sound * 32767).astype("<i2").tobytes())
    return file.getvalue()


def image(pixels: Array, kind: str) -> bytes:
    file = io.BytesIO()
    Image.fromarray((pixels * 255).astype(np.uint8)).save(file, kind)
    return file.getvalue()
