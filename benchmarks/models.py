"""Six models to plant faults in. Their weights are seeded, with batch norm calibrated so that outputs vary."""

from collections.abc import Callable
from pathlib import Path

import keras
import numpy as np
from keras import layers

from benchmarks.processes import CACHE
from coldchain.runtimes.arrays import Array

VOCABULARY = 5000


def _dense() -> keras.Model:
    hidden = features = keras.Input((64,), name="features")
    for _ in range(4):
        hidden = layers.ReLU()(layers.BatchNormalization()(layers.Dense(256)(hidden)))
    return keras.Model(features, layers.Dense(10, activation="softmax", name="scores")(hidden))


def _lstm() -> keras.Model:
    tokens = keras.Input((64,), dtype="int32", name="tokens")
    hidden = layers.Bidirectional(layers.LSTM(64))(layers.Embedding(VOCABULARY, 64)(tokens))
    return keras.Model(tokens, layers.Dense(10, name="scores")(hidden))


def _transformer() -> keras.Model:
    tokens = keras.Input((128,), dtype="int32", name="tokens")
    hidden = layers.Embedding(VOCABULARY, 256)(tokens)
    for _ in range(4):
        hidden = layers.LayerNormalization()(hidden + layers.MultiHeadAttention(4, 64)(hidden, hidden))
        hidden = layers.LayerNormalization()(hidden + layers.Dense(256)(layers.Dense(1024, activation="gelu")(hidden)))
    return keras.Model(tokens, layers.Dense(10, name="scores")(layers.GlobalAveragePooling1D()(hidden)))


def _application(name: str) -> Callable[[], keras.Model]:
    return lambda: getattr(keras.applications, name)(
        weights=None, input_tensor=keras.Input((224, 224, 3), name="image")
    )


MODELS: dict[str, Callable[[], keras.Model]] = {
    "dense": _dense,
    "lstm": _lstm,
    "transformer": _transformer,
    "mobilenet_v2": _application("MobileNetV2"),
    "resnet50": _application("ResNet50"),
    "efficientnet_b0": _application("EfficientNetB0"),
}


def inputs_for(model: keras.Model, count: int, seed: int = 0) -> Array:
    """Token ids, features, or images in [-1, 1] that are blocks of colour plus noise, so that they differ at large."""
    random, (spec,) = np.random.default_rng(seed), model.inputs
    shape = (count, *spec.shape[1:])
    if spec.dtype == "int32":
        return random.integers(0, VOCABULARY, shape).astype("int32")
    if len(shape) != 4:
        return random.normal(size=shape).astype("float32")
    blocks = random.uniform(-0.7, 0.7, (count, 4, 4, shape[3])).repeat(shape[1] // 4, 1).repeat(shape[2] // 4, 2)
    return (blocks + random.uniform(-0.3, 0.3, shape)).astype("float32")


def model_file(name: str) -> Path:
    """The model as a `.keras` file, built on first use."""
    file = CACHE / f"{name}.keras"
    if not file.exists():
        keras.utils.set_random_seed(0)
        model = MODELS[name]()
        for layer in model.layers:
            if isinstance(layer, layers.BatchNormalization):
                layer.momentum = 0.0
        model(inputs_for(model, 16), training=True)
        CACHE.mkdir(parents=True, exist_ok=True)
        model.save(partial := file.with_suffix(".partial.keras"))
        partial.rename(file)
    return file
