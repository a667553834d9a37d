"""A refusal prints a cut only if it exports. Each test runs what is printed, word for word."""

import re
import shlex
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import coldchain
from coldchain_registry.bundle import Bundle
from tests.models import normal
from tests.saving import save_tf2

pytestmark = pytest.mark.usefixtures("worker")


def followed(cli, *command):
    """The bundle that comes of adding to a refused command the flags that it prints."""
    status, _, error = cli("freeze", *command, "-o", "frozen")
    assert status == 3 and "--split" in error
    flags = shlex.split(re.search(r"with (--(?:in|out)put .*)", error)[1])
    status, _, error = cli("freeze", *command, "-o", "frozen", *flags)
    assert status == 0, error
    return Bundle.read(Path("frozen"))


def dtypes(specs):
    return sorted(spec.dtype for spec in specs.values())


def test_text_is_cut_off_with_its_lookup_and_its_samples_still_serve(cli):
    words = keras.layers.TextVectorization(vocabulary=["owl", "yak"], output_sequence_length=3)
    text, size = keras.Input((1,), dtype="string", name="text"), keras.Input((2,), name="size")
    pooled = keras.layers.Flatten()(keras.layers.Embedding(4, 2)(words(text)))
    model = keras.Model([text, size], keras.layers.Dense(2)(keras.layers.Concatenate()([pooled, size])))
    model.save("model.keras")
    np.savez("samples.npz", text=[["An owl!"], ["yak, owl"]], size=normal(2, 2))
    bundle = followed(cli, "model.keras", "--target", "litert", "--samples", "samples.npz", "--publish-samples")
    assert "string" not in dtypes(bundle.contract.inputs) and len(bundle.contract.inputs) == 2
    with np.load(bundle.folder / "probes.npz") as probes:
        stored = [probes[key].tolist() for key in probes.files if "/sample/inputs/" in key]
    assert [[1, 2, 0], [3, 2, 0]] in stored


@pytest.mark.slow
def test_images_are_cut_off_after_their_loop_and_a_named_input_gives_way(cli):
    def model(encoded):
        images = tf.map_fn(
            lambda x: tf.cast(tf.io.decode_png(x, 1), tf.float32), encoded, fn_output_signature="float32"
        )
        return {"y": tf.reshape(images, [-1, 4]) @ normal(4, 2)}

    source = save_tf2(model, [tf.TensorSpec([None], tf.string, "encoded")])
    np.save("samples.npy", np.array([tf.io.encode_png(np.full((2, 2, 1), 7, "uint8")).numpy()]))
    bundle = followed(cli, source, "--target", "onnx", "--samples", "samples.npy", "--input", "encoded=encoded")
    assert dtypes(bundle.contract.inputs) == ["float32"] and bundle.checks.probes["sample"] == 1


def test_what_follows_a_layer_is_cut_off_and_other_outputs_stay(cli):
    def model(x):
        return {"y": tf.linalg.det(x @ normal(2, 2)), "z": x * 2}

    bundle = followed(cli, save_tf2(model, [tf.TensorSpec([None, 2, 2])]), "--target", "litert")
    assert "z" in bundle.contract.outputs and "y" not in bundle.contract.outputs and len(bundle.contract.outputs) == 2


def test_no_cut_is_printed_that_would_be_refused_too(cli, caplog):
    def model(text):
        lengths = tf.cast(tf.strings.length(text), tf.float32)
        return {"y": tf.linalg.det(tf.reshape(lengths, [-1, 1, 1]) @ normal(1, 1))}

    status, _, error = cli(
        "freeze", save_tf2(model, [tf.TensorSpec([None], tf.string)]), "-o", "x", "--target", "litert"
    )
    assert status == 3 and "--split" in error and "--input" not in error and "Trying whether a cut" in caplog.text


@pytest.mark.parametrize("target", ["onnx", "openvino"])
def test_an_only_output_that_is_named_like_an_input_is_renamed(target):
    source = save_tf2(lambda default: {"default": default * 2}, [tf.TensorSpec([None], name="default")])
    bundle = coldchain.freeze(source, "frozen", coldchain.Recipe(targets=[target]))
    assert '"default_output" in every variant' in bundle.manifest.warnings[0]
    assert coldchain.load("frozen", target, allow_unsigned=True)(default=[3.0])["default_output"] == 6
    assert coldchain.compare(source, "frozen").verdict == "pass"


def test_one_of_several_such_outputs_is_renamed_by_the_user(cli):
    source = save_tf2(lambda x: {"x": x * 2, "y": x + 1}, [tf.TensorSpec([None], name="x")])
    assert list(followed(cli, source, "--target", "onnx").contract.outputs) == ["x_output", "y"]
