"""Models of made-up sizes, with seeded weights: `python -m benchmarks.made_up resnet50|layers|blocks COUNT PATH`.

What an export costs does not depend on the values of the weights. No figure for speed or accuracy comes from these.
"""

import shutil
import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from benchmarks.models import model_file

WIDTH = 2500  # a square Dense layer of this width has 25 MB of weights


def _save_resnet50(_: int, file: Path) -> None:
    shutil.copy(model_file("resnet50"), file)


def _save_layers(count: int, file: Path) -> None:
    hidden = [keras.layers.Dense(WIDTH, activation="tanh") for _ in range(count)]
    keras.Sequential([keras.Input((WIDTH,)), *hidden, keras.layers.Dense(4)]).save(file)


def _save_blocks(count: int, folder: Path) -> None:
    """Residual blocks of a product, a scale and a tanh: nine nodes each once their variables are frozen."""
    random, module = np.random.default_rng(0), tf.Module()
    module.kernels = [tf.Variable(random.normal(size=(8, 8)).astype("float32") / 3) for _ in range(count)]
    scales = random.uniform(0.5, 1, (count, 8)).astype("float32") / count

    def call(x: tf.Tensor) -> dict[str, tf.Tensor]:
        for kernel, scale in zip(module.kernels, scales, strict=True):
            x = x + tf.tanh(x @ kernel * scale)
        return {"y": x}

    function = tf.function(call, autograph=False).get_concrete_function(tf.TensorSpec([None, 8], name="x"))
    tf.saved_model.save(module, str(folder), function)


if __name__ == "__main__":
    keras.utils.set_random_seed(0)
    save = {"resnet50": _save_resnet50, "layers": _save_layers, "blocks": _save_blocks}[sys.argv[1]]
    save(int(sys.argv[2]), Path(sys.argv[3]))
