"""A model with a number, an id and a text for each row, as tabular teams have them."""

import numpy as np
import pandas as pd

TABLE = pd.DataFrame({"zip": ["00123", "NA", "123"], "age": [30.5, 41.0, 18.25], "visits": [3, 0, 7]})


def tabular(seed=0):
    import keras

    keras.utils.set_random_seed(seed)
    inputs = {
        name: keras.Input((1,), dtype=dtype, name=name)
        for name, dtype in (("age", "float32"), ("visits", "int64"), ("zip", "string"))
    }
    layers = keras.layers
    features = [
        layers.Rescaling(0.02)(inputs["age"]),
        layers.Flatten()(layers.Embedding(10, 3)(inputs["visits"])),
        layers.Flatten()(layers.Embedding(4, 3)(layers.StringLookup(vocabulary=list(TABLE["zip"]))(inputs["zip"]))),
    ]
    return keras.Model(inputs, layers.Dense(2, name="scores")(layers.Concatenate()(features)))


def tensors():
    import tensorflow as tf

    types = {"age": "float32", "visits": "int64", "zip": "string"}
    return {name: tf.constant([[value] for value in TABLE[name].tolist()], dtype) for name, dtype in types.items()}


def scores_of(model):
    return np.asarray(model(tensors()))
