"""Train a small batch-norm CNN on handwritten digits and register it in MLflow. Nothing here is special to Coldchain.

The data is scikit-learn's copy of "Optical Recognition of Handwritten Digits" (E. Alpaydin and C. Kaynak, UCI).
"""

from pathlib import Path
from typing import Any

import keras
import mlflow
import mlflow.data.numpy_dataset
import numpy as np
import tensorflow as tf
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split


def build_model() -> keras.Model:
    image = keras.Input((8, 8, 1), name="image")
    features = keras.layers.Rescaling(1 / 16)(image)
    for filters in (16, 32):
        features = keras.layers.Conv2D(filters, 3, padding="same", use_bias=False)(features)
        features = keras.layers.BatchNormalization(momentum=0.9)(features)
        features = keras.layers.ReLU()(features)
    features = keras.layers.Flatten()(keras.layers.MaxPooling2D()(features))
    features = keras.layers.Dropout(0.2)(features)
    return keras.Model(image, keras.layers.Dense(10, activation="softmax", name="probabilities")(features))


def split(seed: int = 0) -> list[Any]:
    """Training images, held-out images, and the labels of each."""
    digits = load_digits()
    images = digits.images[..., np.newaxis].astype("float32")
    return list(train_test_split(images, digits.target, stratify=digits.target, random_state=seed))


def save_holdout(file: Path, seed: int = 0) -> None:
    """The held-out images with their true labels, and whether each is drawn with much ink or little."""
    _, images, _, labels = split(seed)
    ink = images.sum(axis=(1, 2, 3))
    np.savez(file, image=images, digit=labels, ink=np.where(ink > np.median(ink), "bold", "faint"))


def train(name: str = "digits", epochs: int = 10, seed: int = 0, mislabelled: bool = False) -> tuple[str, float]:
    """Register a new version of `name`. Returns its `models:/` URI and the held-out accuracy that it logged.

    `mislabelled` swaps ones and sevens in all its data, as a faulty pipeline might, so its own figures look fine.
    """
    x_train, x_test, y_train, y_test = split(seed)
    if mislabelled:
        y_train, y_test = (np.array([0, 7, 2, 3, 4, 5, 6, 1, 8, 9])[labels] for labels in (y_train, y_test))

    keras.utils.set_random_seed(seed)
    model = build_model()
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    with mlflow.start_run():
        mlflow.log_params({"epochs": epochs, "seed": seed})
        mlflow.log_input(mlflow.data.numpy_dataset.from_numpy(x_train, targets=y_train, name="digits"), "training")
        model.fit(x_train, y_train, epochs=epochs, verbose=0)
        loss, accuracy = model.evaluate(x_test, y_test, verbose=0)
        mlflow.log_metrics({"loss": loss, "accuracy": accuracy})
        logged = mlflow.tensorflow.log_model(
            model,
            "model",  # `name` in MLflow 3, and `artifact_path` before it
            registered_model_name=name,
            input_example=x_test[:8],  # Coldchain checks the export on these too
            pip_requirements=[f"tensorflow=={tf.__version__}"],  # saves MLflow from working them out
        )
    return f"models:/{name}/{logged.registered_model_version}", accuracy


if __name__ == "__main__":
    print("Registered {}, with accuracy {:.3f}".format(*train()))
