import pytest
import tensorflow as tf

from tests.compiler.targets.converting import case, written
from tests.models import normal


def dense(x, z, outputs):
    weights = tf.constant(normal(32, outputs) / 6)
    return x @ weights, z[..., :outputs] @ tf.transpose(weights)


def convolution(x, z, outputs):
    kernel = tf.constant(normal(3, 3, 32, outputs) / 16)
    return tf.nn.conv2d(x, kernel, 1, "SAME"), tf.nn.conv2d_transpose(z[..., :outputs], kernel, tf.shape(x), 1)


def weights_file(layers, outputs):
    feeds = [{"x": normal(rows, 3, 5, 32), "z": normal(rows, 3, 5, 32, seed=1)} for rows in (1, 2)]
    return written(case(lambda x, z: layers(x, z, outputs), *feeds), "openvino")[0].with_suffix(".bin")


@pytest.mark.parametrize(("layers", "taps"), [(dense, 1), (convolution, 9)])
def test_a_layer_and_its_transpose_share_weights_only_if_their_shapes_differ(layers, taps):
    assert weights_file(layers, 32).stat().st_size // (taps * 32 * 32 * 4) == 2
    assert weights_file(layers, 16).stat().st_size // (taps * 32 * 16 * 4) == 1
