import json

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import coldchain
from tests.models import normal
from tests.saving import assert_computes, freeze, save_checkpoint, save_tf1, save_tf2, tf1_session, v1

W, X = normal(3, 2), normal(4, 3, seed=1)
SPARSE = {"s/indices": [[0, 1], [1, 2]], "s/values": [2.0, 3.0], "s/dense_shape": [2, 3]}


@pytest.mark.parametrize("library", [keras, tf_keras])
def test_keras_names(library):
    zeta, alpha = library.Input((3,), name="first"), library.Input((3,), name="second")
    outputs = {"minus": library.layers.Subtract()([zeta, alpha]), "echo": library.layers.ReLU()(zeta)}
    library.Model({"first": zeta, "second": alpha}, outputs).save("dict.keras")
    freeze("dict.keras")
    assert_computes({"first": X, "second": 2 * X}, {"minus": -X, "echo": np.maximum(X, 0)})

    series = library.Input((None, 3), name="series")
    library.Model(series, library.layers.LSTM(2, return_state=True, name="rnn")(series)).save("list.keras")
    contract = freeze("list.keras").contract
    assert list(contract.outputs) == ["rnn", "rnn_1", "rnn_2"]
    assert contract.inputs["series"].shape == (None, None, 3)


def test_names_that_are_no_node_names_or_that_an_input_and_an_output_share():
    source = save_tf2(lambda x: {"x": x * 2, "größe (m)": -x, "again": -x}, [tf.TensorSpec([None, 3], name="x")])
    freeze(source)
    assert_computes({"x": X}, {"x": X * 2, "größe (m)": -X, "again": -X})


def test_a_sparse_input_and_output():
    with tf1_session() as session:
        s = v1.sparse_placeholder(tf.float32, [None, 3])
        freeze_me = save_tf1(session, {"s": s}, {"y": tf.sparse.sparse_dense_matmul(s, v1.Variable(W)), "twice": s * 2})
    np.savez("samples.npz", **SPARSE)
    freeze(freeze_me, samples="samples.npz")
    twice = {"twice/indices": SPARSE["s/indices"], "twice/values": [4.0, 6.0], "twice/dense_shape": [2, 3]}
    assert_computes(SPARSE, {"y": [2 * W[1], 3 * W[2]], **twice})


def test_a_keras_sparse_input():
    s = keras.Input((3,), sparse=True, name="s")
    model = keras.Model(s, keras.layers.Dense(2, use_bias=False, name="y")(s))
    model.set_weights([W])
    model.save("m.keras")
    np.savez("samples.npz", **SPARSE)
    freeze("m.keras", samples="samples.npz")
    assert_computes(SPARSE, {"y": [2 * W[1], 3 * W[2]]})


def test_a_ragged_input_and_output():
    spec = tf.RaggedTensorSpec([None, None], tf.string)
    module = tf.Module()
    module.__call__ = tf.function(lambda words: {"letters": tf.strings.bytes_split(words)}, input_signature=[spec])
    tf.saved_model.save(module, "model", signatures={})
    np.savez("samples.npz", **{"words/values": ["ab", "c"], "words/row_splits": [0, 0, 2]})
    freeze("model", samples="samples.npz")
    feed = {"words/values": np.array([b"xy", b"z"], dtype=object), "words/row_splits": [0, 1, 2]}
    letters = {"letters/values": [b"x", b"y", b"z"], "letters/row_splits": [0, 1, 2], "letters/row_splits_1": [0, 2, 3]}
    assert_computes(feed, letters)


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
def test_mixed_precision(policy):
    x = keras.Input((3,), name="x")
    model = keras.Model(x, keras.layers.Dense(2, name="y")(keras.layers.Dense(8, dtype=policy)(x)))
    model.save("m.keras")
    freeze("m.keras")
    assert_computes({"x": X}, {"y": model(X)}, tolerance=2e-2)


def training_checkpoint():
    with tf1_session() as session:
        batches = tf.data.Dataset.from_generator(list, (tf.float32, tf.float32), ([None, 3], [None, 2]))
        x, labels = v1.data.make_one_shot_iterator(batches).get_next()
        y = tf.nn.relu(tf.matmul(x, v1.Variable(W), name="logits"), name="y")
        v1.train.AdamOptimizer().minimize(tf.reduce_mean((y - labels) ** 2))
        return save_checkpoint(session)


def test_a_training_graph_is_cut_at_its_iterator():
    source = training_checkpoint()
    with pytest.raises(coldchain.Refused, match=r"Likely ones: y:0\."):
        freeze(source)
    with pytest.raises(coldchain.Refused, match="--input IteratorGetNext:0"):
        freeze(source, outputs=["y:0"])
    with pytest.raises(coldchain.UsageError, match="Did you mean 'logits'"):
        freeze(source, outputs=["logit:0"])
    bundle = freeze(source, inputs=["rows=IteratorGetNext:0"], outputs=["y:0", "raw=logits:0"])
    assert bundle.contract.inputs["rows"].shape == (None, 3)
    assert_computes({"rows": X}, {"y": np.maximum(X @ W, 0), "raw": X @ W})


def test_a_tf2_model_is_cut_inside_and_renamed_at_its_ends():
    w = tf.Variable(W)

    def model(x, gain):
        return {"y": tf.matmul(tf.tanh(x * gain, name="hidden"), w, name="product") + 1, "other": -x}

    source = save_tf2(model, [tf.TensorSpec([None, 3], name="x"), tf.TensorSpec([], name="gain")], w=w)
    freeze(source, inputs=["h=hidden:0"], outputs=["product:0"])
    assert_computes({"h": X}, {"product": X @ W})
    freeze(source, inputs=["rows=x"], outputs=["result=y"], pins=["gain=0.5"])
    assert_computes({"rows": X}, {"result": np.tanh(X / 2) @ W + 1})
    with pytest.raises(coldchain.UsageError, match="Cannot pin"):
        freeze(source, pins=["gain=loud"])


def test_a_tf2_model_that_is_cut_keeps_its_loop():
    def model(x):
        return {"y": tf.identity(tf.map_fn(tf.sin, x), name="waves") + 1}

    source = save_tf2(model, [tf.TensorSpec([None, 3], name="x")])
    freeze(source, outputs={"waves": "waves"})
    assert_computes({"x": X}, {"waves": np.sin(X)})


def test_several_signatures_are_listed():
    spec = tf.TensorSpec([], name="x")
    signatures = {"double": lambda x: {"y": x * 2}, "triple": lambda x: {"y": x * 3}}
    tf.saved_model.save(
        tf.Module(), "m", {key: tf.function(f).get_concrete_function(spec) for key, f in signatures.items()}
    )
    with pytest.raises(coldchain.Refused, match=r"(?s)double, triple.*--signature"):
        freeze("m")
    with pytest.raises(coldchain.UsageError, match="Did you mean 'triple'"):
        freeze("m", signature="tripel")
    found = coldchain.inspect("m")
    assert list(found.signatures) == ["double", "triple"] and "--signature" in found.obstacles[0]
    freeze("m", signature="triple")
    assert_computes({"x": 2}, {"y": 6.0})


def test_inspect_guesses_the_ends_of_a_bare_graph(cli):
    source = training_checkpoint()
    found = json.loads(cli("inspect", source, "--json")[1])
    assert (found["format"], found["parameters"], found["ops"]["MatMul"]) == ("TF1 checkpoint", 6, 1)
    assert (list(found["contract"]["inputs"]), list(found["contract"]["outputs"])) == (["IteratorGetNext"], ["y"])
    status, shown, _ = cli("inspect", source)
    assert status == 0 and "likely output  y  float32[?, 2]" in shown and "--output" in shown
