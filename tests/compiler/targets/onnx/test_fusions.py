"""Layers that ONNX gets as one op, and look-alikes that it must not."""

from collections import Counter
from pathlib import Path

import keras
import numpy as np
import onnx
import pytest
import tensorflow as tf
import tf_keras

import coldchain
from coldchain.compiler.passes.optimize import OPTIMIZATIONS, run_passes
from coldchain.compiler.targets.onnx.converter import all_nodes
from coldchain.runtimes.onnx import import_onnxruntime
from tests.compiler.targets.converting import Case, case, written
from tests.models import normal, read_frozen, run_bundle
from tests.saving import freeze, save_tf2

SEQUENCES = [{"x": normal(1, 4, 3)}, {"x": normal(3, 6, 3, seed=1)}]


def ops_of(file):
    return Counter(node.op_type for node in all_nodes(onnx.load(file).graph))


def ops_as_run(file):
    options = import_onnxruntime().SessionOptions()
    options.optimized_model_filepath = "as-run.onnx"
    import_onnxruntime().InferenceSession(file, options)
    return ops_of("as-run.onnx")


def keras_to_onnx(model, *inputs):
    """The ops of a Keras model's ONNX file, once it has given the model's outputs."""
    model.set_weights([normal(*weight.shape, seed=seed) / 2 for seed, weight in enumerate(model.get_weights())])
    model.save("model.keras")
    contract = freeze("model.keras").contract
    feeds = [dict.fromkeys(contract.inputs, x) for x in inputs]
    expected = [run_bundle("bundle", feed) for feed in feeds]
    for x, outputs in zip(inputs, expected, strict=True):
        for found, wanted in zip(outputs.values(), tf.nest.flatten(model(x)), strict=True):
            np.testing.assert_allclose(found, wanted, atol=1e-4)

    run_passes(graph := read_frozen(Path("bundle")), OPTIMIZATIONS)  # undoes what model.pb has for TensorFlow's sake
    return written(Case(graph, feeds, expected), "onnx")[0]


@pytest.mark.parametrize("library", [keras, tf_keras])
@pytest.mark.slow
def test_lstm_and_gru_of_every_kind_become_one_op_each(library):
    layers, x = library.layers, library.Input((None, 3), name="x")
    hidden = layers.Bidirectional(layers.LSTM(4, return_sequences=True))(x)
    hidden, state = layers.GRU(4, return_sequences=True, return_state=True)(hidden)
    last = layers.GRU(4, reset_after=False, recurrent_activation="sigmoid")(hidden, initial_state=state)
    ops = ops_of(keras_to_onnx(library.Model(x, last), *(feed["x"] for feed in SEQUENCES)))
    assert (ops["LSTM"], ops["GRU"], ops["Loop"]) == (2, 2, 0)


@pytest.mark.slow
def test_a_mask_may_have_holes_or_hide_a_whole_row():
    tokens = keras.Input((None,), dtype="int32", name="tokens")
    hidden = keras.layers.Embedding(9, 3, mask_zero=True)(tokens)
    steps, *states = keras.layers.LSTM(4, return_sequences=True, return_state=True)(hidden)
    both = keras.layers.Bidirectional(keras.layers.GRU(2, return_sequences=True))(steps)
    joined = keras.ops.concatenate([keras.layers.GRU(2)(both), *states, keras.ops.sum(steps, 1)], 1)
    rows = np.int32([[1, 2, 0, 0], [0, 0, 3, 4], [5, 0, 6, 0], [0, 0, 0, 0], [7, 8, 1, 2]])
    ops = ops_of(keras_to_onnx(keras.Model(tokens, joined), rows, rows[:2, 1:]))
    assert (ops["LSTM"], ops["GRU"], ops["Loop"]) == (1, 3, 0)


def scanned_lstm(gate=tf.sigmoid, peephole=0.0, keep_cells=False):
    """An LSTM as no library spells it: one joined matrix, the gates in another order, a bias added late."""

    def step(state, x):
        h, c = state
        g, o, i, f = tf.split(tf.concat([h, x], 1) @ normal(5, 8) + normal(8), 4, 1)
        c = tf.tanh(g) * gate(i + c * peephole if peephole else i) + c * gate(f + 1)
        return tf.tanh(c) * gate(o), c

    def build(x):
        start = tf.fill([tf.shape(x)[0], 2], 0.5)
        return tf.scan(step, tf.transpose(x, [1, 0, 2]), (start, start))[: 1 + keep_cells]

    return ops_of(written(case(build, *SEQUENCES), "onnx")[0])


def test_a_cell_is_known_by_its_equations():
    assert scanned_lstm()["LSTM"] == 1
    assert scanned_lstm(gate=lambda x: tf.clip_by_value(x * 0.2 + 0.5, 0.0, 1.0))["LSTM"] == 1


def test_a_loop_that_does_more_than_the_op_stays_a_loop():
    assert scanned_lstm(peephole=0.5)["Loop"] == 1
    assert scanned_lstm(keep_cells=True)["Loop"] == 1


def test_layer_norm_and_gelu_are_fused_in_a_transformer_block():
    x = keras.Input((5, 8), name="x")
    hidden = keras.layers.LayerNormalization()(x + keras.layers.MultiHeadAttention(2, 4)(x, x))
    hidden = keras.layers.LayerNormalization(center=False)(keras.layers.Dense(8, activation="gelu")(hidden))
    file = keras_to_onnx(keras.Model(x, hidden), normal(1, 5, 8), normal(3, 5, 8) * 9)
    assert (ops_of(file)["LayerNormalization"], ops_of(file)["Einsum"]) == (2, 0)
    assert "Erf" not in ops_as_run(file)


def test_the_tanh_gelu_is_fused_however_it_is_spelt_and_a_look_alike_is_not():
    def by_hand(x, cubic=0.044715):
        return 0.5 * x * (1 + tf.tanh(x * 0.7978845608 * (1 + cubic * x * x)))

    def as_run(activation):
        return ops_as_run(written(case(lambda x: activation(x) @ normal(3, 3), *SEQUENCES), "onnx")[0])

    for spelling in (by_hand, lambda x: tf.nn.gelu(x, approximate=True)):
        assert "Tanh" not in as_run(spelling)
    assert "Tanh" in as_run(lambda x: by_hand(x, cubic=0.05))


def test_what_only_resembles_a_layer_norm_is_left_alone():
    def build(x):
        def normalized(axis, floor=0.0, power=1):
            mean, variance = tf.nn.moments(x, [axis], keepdims=True)
            return (x - mean * power) * tf.math.rsqrt(tf.maximum(variance, floor) + 1e-3)

        return {"other axis": normalized(1), "floored": normalized(2, floor=1e-9), "half": normalized(2, power=0.5)}

    for name in ("other axis", "floored", "half"):
        file, _ = written(case(lambda x: build(x)[name], *SEQUENCES), "onnx")  # noqa: B023
        assert "LayerNormalization" not in ops_of(file)


def test_padding_joins_a_pool_only_after_a_relu():
    def pooled(x):
        return tf.nn.max_pool2d(tf.pad(x, [[0, 0], [1, 1], [1, 0], [0, 0]]), 3, 2, "VALID")

    images = [{"x": normal(rows, 6, 7, 2) - 1} for rows in (1, 2)]
    ops = ops_of(written(case(lambda x: tf.reduce_mean(pooled(tf.nn.relu(x)), [1, 2]), *images), "onnx")[0])
    assert (ops["Pad"], ops["GlobalAveragePool"]) == (0, 1)
    assert ops_of(written(case(pooled, *images), "onnx")[0])["Pad"] == 1


@pytest.fixture(scope="module")
def vocabulary(tmp_path_factory):

    folder, words = tmp_path_factory.mktemp("vocabulary"), ["naïve", "", *(f"word{number}" for number in range(50))]
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(words, tf.range(52) * 2), -1)
    save_tf2(lambda text: {"ids": table.lookup(text)}, [tf.TensorSpec([None], tf.string)], folder / "model", t=table)
    coldchain.freeze(folder / "model", folder / "bundle")
    text = np.array([b"word49", "naïve".encode(), b"absent", b"", b"word0"], object)
    return Case(read_frozen(folder / "bundle"), [{"text": text}], [{"ids": np.int32([102, 0, -1, 2, 4])}])


@pytest.mark.parametrize("target", ["onnx", "litert", "tfjs"])
def test_a_string_table_is_searched_without_its_hash(vocabulary, target):
    assert "StringToHashBucketFast" in vocabulary.graph.op_counts()
    file, _ = written(vocabulary, target)
    assert b'"op":"StringToHashBucketFast"' not in file.read_bytes()
