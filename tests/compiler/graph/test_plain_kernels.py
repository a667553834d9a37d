"""Where TensorFlow has oneDNN off, a model that needs it is refused with the setting that turns it on."""

import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf

from coldchain.compiler.graph.errors import NEEDS_ONEDNN, brief
from coldchain.isolation import run_isolated
from tests.models import normal

FREEZE = [sys.executable, "-m", "coldchain", "freeze", "-o", "bundle"]


def causes():
    nn, image, volume = tf.nn, normal(1, 4, 8, 8), normal(1, 4, 8, 8, 8)
    calls = {
        "conv": lambda: nn.conv2d(image, normal(3, 3, 4, 2), 1, "VALID", "NCHW"),
        "depthwise": lambda: nn.depthwise_conv2d(image, normal(3, 3, 4, 1), [1] * 4, "VALID", "NCHW"),
        "max pool": lambda: nn.max_pool2d(image, 2, 2, "VALID", "NCHW"),
        "3-D pool": lambda: nn.avg_pool3d(volume, 2, 2, "VALID", "NCDHW"),
        "3-D conv": lambda: nn.conv3d(volume, normal(2, 2, 2, 4, 2), [1] * 5, "VALID", "NCDHW"),
        "dilated 3-D": lambda: nn.conv3d(volume, normal(2, 2, 2, 8, 2), [1] * 5, "VALID", dilations=[1, 2, 2, 2, 1]),
        "transposed": lambda: nn.conv2d_transpose(image, normal(3, 3, 2, 4), [1, 2, 8, 8], 1, "SAME", "NCHW"),
        "dilated transposed": lambda: nn.conv2d_transpose(image, normal(3, 3, 2, 8), [1, 4, 8, 2], 1, dilations=2),
        "no kernel at all": lambda: nn.depth_to_space(image, 2, "NCHW"),
        "bad index": lambda: tf.gather(image, np.int32([9])),
    }
    found = {}
    for name, call in calls.items():
        with pytest.raises(tf.errors.OpError) as raised:
            tf.function(call, autograph=False)()
        found[name] = brief(raised.value)
    return found


def test_each_op_that_needs_onednn_says_so_and_no_other(monkeypatch, request):
    monkeypatch.setenv("TF_ENABLE_ONEDNN_OPTS", "0")
    monkeypatch.setenv("PYTHONPATH", str(request.config.rootpath))
    found = run_isolated(causes, what="the ops", seconds=300)
    assert {name for name, cause in found.items() if NEEDS_ONEDNN not in cause} == {"no kernel at all", "bad index"}
    assert not [cause for cause in found.values() if "__inference" in cause]


@pytest.mark.slow
def test_the_setting_that_the_refusal_names_is_the_way_out(monkeypatch):
    pool = tf.function(lambda x: {"y": tf.nn.max_pool2d(x, 2, 2, "VALID", "NCHW")}, autograph=False)
    tf.saved_model.save(tf.Module(), "model", pool.get_concrete_function(tf.TensorSpec([1, 3, 8, 8], name="x")))
    monkeypatch.setenv("TF_ENABLE_ONEDNN_OPTS", "0")
    refused = subprocess.run([*FREEZE, "model"], capture_output=True, text=True)
    assert refused.returncode == 3 and "--samples" not in refused.stderr
    assert "input: Default MaxPoolingOp" in refused.stderr and "set TF_ENABLE_ONEDNN_OPTS=1" in refused.stderr
    monkeypatch.setenv("TF_ENABLE_ONEDNN_OPTS", "1")
    assert subprocess.run([*FREEZE, "model"], capture_output=True).returncode == 0


@pytest.mark.slow
def test_a_keras_model_that_runs_only_eagerly_there_is_refused_and_freezing_is_not_blamed(monkeypatch):
    layer = keras.layers.Conv2D(2, 3, data_format="channels_first")
    keras.Sequential([keras.Input((3, 8, 8)), layer]).save("model.keras")
    monkeypatch.setenv("TF_ENABLE_ONEDNN_OPTS", "0")
    refused = subprocess.run([*FREEZE, "model.keras"], capture_output=True, text=True)
    assert refused.returncode == 3 and NEEDS_ONEDNN in refused.stderr, refused.stderr
    assert "introduced the fault" not in refused.stderr
