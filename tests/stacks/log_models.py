"""Runs in an older TensorFlow: trains a model of the kind that is asked for, and saves it with its answers."""

import sys
from pathlib import Path

import mlflow
import numpy as np
import tensorflow as tf

LAYERS = """
import tensorflow as tf

@tf.keras.utils.register_keras_serializable("team")
class Gate(tf.keras.layers.Layer):
    def build(self, shape):
        self.gain = self.add_weight(name="gain", shape=shape[-1:], initializer="random_normal")

    def call(self, x):
        return x * tf.sigmoid(x + self.gain)
"""


def trained():
    Path("team_layers.py").write_text(LAYERS)
    sys.path.insert(0, ".")
    from team_layers import Gate

    layers = tf.keras.layers
    amounts, region = layers.Input((5, 3), name="amounts"), layers.Input((1,), dtype="int64", name="region")
    steps = layers.Lambda(lambda x: x * 3.0 - 1.0)(amounts)
    steps = layers.LayerNormalization(epsilon=1e-12)(layers.LSTM(8, dropout=0.1)(steps))
    place = layers.Embedding(4, 2)(layers.IntegerLookup(vocabulary=[10, 20, 30])(region))
    joined = Gate()(layers.Concatenate()([steps, layers.Flatten()(place)]))
    model = tf.keras.Model({"amounts": amounts, "region": region}, layers.Dense(2, name="risk")(joined))
    rng = np.random.default_rng(0)
    feed = {"amounts": rng.normal(size=(32, 5, 3)).astype("float32"), "region": rng.choice([10, 20, 30, 7], (32, 1))}
    model.compile("adam", "mse")
    model.fit(feed, feed["amounts"][:, 0, :2], epochs=2, verbose=0)
    return model, feed


class Standardising(mlflow.pyfunc.PythonModel):
    def load_context(self, context):
        self.network = tf.keras.models.load_model(context.artifacts["network"])

    def predict(self, context, model_input, params=None):
        return self.network.predict(np.clip(model_input.to_numpy("float32"), None, 5000) / 100, verbose=0)


def main(kind, *requirements):
    tf.keras.utils.set_random_seed(0)
    options = {"pip_requirements": list(requirements)}
    if kind == "wrapper":
        import pandas as pd

        rows = np.random.default_rng(0).normal(size=(16, 2)).astype("float32") * 100
        network = tf.keras.Sequential([tf.keras.Input((2,), name="x"), tf.keras.layers.Dense(3, name="y")])
        network.save("network.keras")
        frame = pd.DataFrame(rows, columns=["age", "income"])
        columns = mlflow.types.Schema([mlflow.types.ColSpec("float", name) for name in frame])
        options.update(artifacts={"network": "network.keras"}, signature=mlflow.models.ModelSignature(columns))
        mlflow.pyfunc.save_model("logged", python_model=Standardising(), **options)
        np.savez("answers.npz", x=rows, expected=mlflow.pyfunc.load_model("logged").predict(frame))
        return
    model, feed = trained()
    saving = {"save_format": "h5"} if kind == "h5" else {}
    mlflow.tensorflow.save_model(model, "logged", code_paths=["team_layers.py"], keras_model_kwargs=saving, **options)
    np.savez("answers.npz", **feed, expected=model(feed).numpy())


if __name__ == "__main__":
    main(*sys.argv[1:])
