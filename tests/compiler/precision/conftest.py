import keras
import numpy as np
import pytest
from sklearn.datasets import load_digits


@pytest.fixture(scope="package")
def digits(tmp_path_factory):
    """A folder with a classifier of scikit-learn's digits, and labelled samples that it was not trained on."""
    folder, (pixels, labels) = tmp_path_factory.mktemp("digits"), load_digits(return_X_y=True)
    pixels = (pixels / 16).astype(np.float32)
    keras.utils.set_random_seed(0)
    given = keras.Input((64,), name="pixels")
    hidden = keras.layers.Dense(256, "relu")(keras.layers.Dense(256, "relu")(given))
    model = keras.Model(given, keras.layers.Dense(10, "softmax", name="scores")(hidden))
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(pixels[:1000], labels[:1000], epochs=4, verbose=0)
    model.save(folder / "model.keras")
    np.savez(folder / "samples.npz", pixels=pixels[1000:1400], digit=labels[1000:1400])
    np.savez(folder / "unseen.npz", pixels=pixels[1400:], scores=model(pixels[1400:]).numpy())
    return folder
