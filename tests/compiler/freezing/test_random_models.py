"""Randomly composed models, seeded, against their own framework."""

import os
import random
import subprocess
import sys
from pathlib import Path

import keras
import pytest
import tensorflow as tf
import tf_keras

from tests.models import normal
from tests.saving import assert_computes, freeze, save_tf1, save_tf2, tf1_session, v1


def random_keras(library, seed):
    choose, layers = random.Random(seed).choice, library.layers
    library.utils.set_random_seed(seed)

    def norm(**options):
        return layers.BatchNormalization(momentum=0.0, gamma_initializer="random_normal", **options)

    def bias():
        return {"use_bias": choose([True, False]), "bias_initializer": "random_normal"}

    image_layers = [
        lambda: layers.Conv2D(4, choose([1, 3]), padding="same", dilation_rate=choose([1, 2]), **bias()),
        lambda: layers.DepthwiseConv2D(3, padding="same", depth_multiplier=choose([1, 2]), **bias()),
        lambda: layers.SeparableConv2D(4, 3, padding="same", **bias()),
        lambda: layers.Conv2DTranspose(4, 3, padding="same", **bias()),
        lambda: layers.Dense(4, **bias()),
        lambda: layers.Activation(choose(["relu", "swish", "gelu"])),
        lambda: layers.Dropout(0.3),
    ]
    sequence_layers = [
        lambda: choose([layers.GRU, layers.LSTM, layers.SimpleRNN])(4, return_sequences=True, dropout=choose([0, 0.2])),
        lambda: layers.Conv1D(4, 3, padding=choose(["same", "causal"]), **bias()),
        layers.LayerNormalization,
    ]
    h = x = library.Input((4, 4, 4), name="x")
    for makers in [image_layers] * 4 + [None] + [sequence_layers] * 2:
        if makers is None:
            h = layers.Reshape((4, 4 * h.shape[-1]))(h)
            continue
        raw = choose(makers)()(h)
        h = choose([norm, norm, lambda: norm(axis=1), lambda: layers.Rescaling(0.5, 1)])()(raw)
        h = choose([lambda: h, lambda: h, lambda: layers.Add()([h, raw])])()  # noqa: B023
    model = library.Model(x, layers.Dense(3, name="y")(h))
    model(normal(8, 4, 4, 4), training=True)
    return model


def random_program(choose, variables, depth):
    """A function of a [?, 3] tensor, made of loops, branches and reads of `variables`."""
    if depth == 0:
        w, order = choose(variables), choose([[0, 1, 2], [2, 2, 0]])
        return choose([lambda h: tf.tanh(h @ w), lambda h: h @ tf.gather(w, order) * 0.5, lambda h: h + w[0]])
    first, second = (random_program(choose, variables, depth - 1) for _ in range(2))
    fixed = choose([True, False])
    return choose(
        [
            lambda h: second(first(h)),
            lambda h: tf.cond(tf.size(h) > 6, lambda: first(h), lambda: second(h)),
            lambda h: tf.cond(v1.placeholder_with_default(fixed, []), lambda: first(h), lambda: second(h)),
            lambda h: tf.while_loop(lambda i, *_: i < 2, lambda i, a, b: (i + 1, first(a), second(b)), [0, h, h])[1],
        ]
    )


@pytest.mark.parametrize("seed", range(6))
def test_random_keras_models(seed):
    model = random_keras([keras, tf_keras][seed % 2], seed)
    model.save("model.keras")
    freeze("model.keras")
    x = normal(3, 4, 4, 4, seed=9)
    assert_computes({"x": x}, {"y": model(x)}, tolerance=2e-4)


@pytest.mark.parametrize("seed", range(12))
def test_random_control_flow(seed):
    choose, values = random.Random(seed).choice, [normal(3, 3, seed=seed + n) for n in range(2)]
    feeds = [normal(rows, 3) for rows in (1, 4)]
    if seed % 2:
        with tf1_session() as session:
            variables = [v1.Variable(value, use_resource=choose([True, False])) for value in values]
            x = v1.placeholder(tf.float32, [None, 3])
            y = random_program(choose, variables, 3)(x)
            source = save_tf1(session, {"x": x}, {"y": y})
            expected = [session.run(y, {x: feed}) for feed in feeds]
    else:
        variables = [tf.Variable(value) for value in values]
        program = random_program(choose, variables, 3)
        source = save_tf2(lambda x: {"y": program(x)}, [tf.TensorSpec([None, 3], name="x")], weights=variables)
        expected = [program(tf.constant(feed)) for feed in feeds]
    freeze(source)
    for feed, y in zip(feeds, expected, strict=True):
        assert_computes({"x": feed}, {"y": y}, tolerance=1e-4)


@pytest.mark.slow
def test_two_processes_write_the_same_bytes():
    text = keras.Input((1,), dtype="string", name="text")
    ids = keras.layers.TextVectorization(vocabulary=["a", "b", "c"], output_sequence_length=4)(text)
    hidden = keras.layers.Bidirectional(keras.layers.GRU(3))(keras.layers.Embedding(5, 4, mask_zero=True)(ids))
    model = keras.Model(text, keras.layers.BatchNormalization()(keras.layers.Dense(2)(hidden)))
    model.save("model.keras")
    model.export("saved")
    script = "import coldchain\nfor name in ('saved', 'model.keras'): coldchain.freeze(name, name + '.there')"
    with subprocess.Popen([sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": "7"}) as other:
        here = {}
        for name in ("model.keras", "saved"):
            freeze(name)
            here[name] = Path("bundle/graphdef/model.pb").read_bytes()
    assert other.returncode == 0
    for name, content in here.items():
        assert Path(f"{name}.there/graphdef/model.pb").read_bytes() == content, name
