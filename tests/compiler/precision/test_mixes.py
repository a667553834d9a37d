"""Models that 8 bits in every layer would ruin."""

from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import coldchain
from coldchain.compiler.probe_file import Probe, write_probes
from coldchain.config.targets import TARGETS
from coldchain.runtimes.reproducing import relative_error
from coldchain_registry.bundle import Contract
from tests.models import normal

pytestmark = pytest.mark.usefixtures("in_process")
WEIGHTS = [normal(32, 32, seed=seed) / 6 for seed in range(4)]


def frozen(function, samples, target, precision, **recipe):
    module = tf.Module()
    specs = {name: tf.TensorSpec([None, *value.shape[1:]], name=name) for name, value in samples.items()}
    tf.saved_model.save(module, "model", tf.function(function).get_concrete_function(**specs))
    np.savez("samples.npz", **samples)
    recipe = coldchain.Recipe(targets=[target], precisions=[precision], samples="samples.npz", **recipe)
    return coldchain.freeze("model", "frozen", recipe)


def error_on(feed, function, variant):
    with coldchain.load("frozen", variant, allow_unsigned=True) as model:
        return relative_error([(function(**feed)["y"].numpy(), model(feed)["y"])])


def with_a_delicate_layer(x):
    """The third layer takes a small difference of large terms."""
    x = tf.nn.relu(tf.nn.relu(x @ WEIGHTS[0]) @ WEIGHTS[1])
    large = 40 * normal(32, 32, seed=7)
    x = tf.concat([x, tf.nn.leaky_relu(x)], 1) @ np.concatenate([large + WEIGHTS[2], -large])
    return {"y": tf.nn.relu(x) @ WEIGHTS[3]}


@pytest.mark.parametrize("variant", ["onnx-int8-weights", "litert-int8-dynamic", "openvino-int8-weights"])
def test_the_layer_that_suffers_keeps_its_precision(variant):
    manifest = frozen(with_a_delicate_layer, {"x": normal(128, 32)}, *variant.split("-", 1)).manifest
    assert manifest.search.trials[0].error > 0.5
    assert manifest.variants[variant].notes[-1].endswith(" 1 of 4 layers in float32.")
    assert 1e-4 < error_on({"x": normal(50, 32, seed=3)}, with_a_delicate_layer, variant) < 0.05


@pytest.mark.parametrize("target", ["onnx", "litert", "openvino"])
def test_a_large_layer_that_is_applied_once_counts_for_the_weights_that_it_reads(target, tmp_path):
    head = normal(32, 500, seed=5)

    def model(x):
        return {"y": tf.reduce_max(tf.tanh(x @ WEIGHTS[0]), 1) @ head}

    manifest = frozen(model, {"x": normal(16, 64, 32)}, target, "float16").manifest
    write_probes(calls := tmp_path / "calls.npz", [Probe("sample", {"x": normal(1, 64, 32)})])
    full = Path("frozen", manifest.variants[target].file)
    work = TARGETS[target].find_writer().layer_work(full, calls, Contract.read(Path("frozen")))
    assert list(work.values()) == [32 * 32 * 64, 32 * 500 * 16]


def masked_attention(x, mask):
    scores = tf.matmul(x @ WEIGHTS[0], x @ WEIGHTS[1], transpose_b=True) / 3
    return {"y": tf.nn.softmax(scores + (mask[:, None] - 1) * 1e9) @ (x @ WEIGHTS[2])}


@pytest.mark.parametrize("target", ["onnx", "openvino"])
def test_the_sum_that_masks_attention_is_not_quantized(target):
    mask = np.tile(np.float32([1, 1, 1, 1, 0, 0]), (64, 1))
    bundle = frozen(masked_attention, {"x": normal(64, 6, 32), "mask": mask}, target, "int8", accuracy_budget=0.2)
    assert len(bundle.manifest.search.trials) == 1
    assert 1e-4 < error_on({"x": normal(64, 6, 32, seed=3), "mask": mask}, masked_attention, f"{target}-int8") < 0.2


def test_litert_smooths_the_channels_that_would_drown_the_rest():
    loud = np.float32([300, 200] + [1] * 30)

    def model(x):
        return {"y": tf.tanh(x @ (WEIGHTS[0] / loud[:, None])) + x @ (WEIGHTS[1] / loud[:, None])}

    manifest = frozen(model, {"x": normal(128, 32) * loud}, "litert", "int8-dynamic").manifest
    assert manifest.search.trials[0].error > 0.2
    assert "It was made with smoothing 0.5." in manifest.variants["litert-int8-dynamic"].notes
    assert error_on({"x": normal(50, 32, seed=3) * loud}, model, "litert-int8-dynamic") < 0.05


@pytest.mark.parametrize("biased", [False, True])
def test_litert_centres_channels_that_are_far_from_zero_and_undoes_that_where_a_layer_is_kept(biased):
    offset, large = normal(32, seed=9) * 300, 40 * normal(32, 32, seed=7)

    def dense(x, weights):
        return x @ weights + WEIGHTS[3][0] if biased else x @ weights

    def model(x):
        x = tf.nn.relu(dense(x, WEIGHTS[0] - np.outer(offset, offset @ WEIGHTS[0]) / (offset @ offset)))
        x = dense(tf.concat([x, tf.nn.leaky_relu(x)], 1), np.concatenate([large + WEIGHTS[2], -large]))
        return {"y": tf.nn.relu(x) @ WEIGHTS[3]}

    manifest = frozen(model, {"x": normal(128, 32) + offset}, "litert", "int8-dynamic").manifest
    note = manifest.variants["litert-int8-dynamic"].notes[-1]
    assert "smoothing" in note and note.endswith(" 1 of 3 layers in float32.")
    assert 1e-4 < error_on({"x": normal(50, 32, seed=3) + offset}, model, "litert-int8-dynamic") < 0.05
