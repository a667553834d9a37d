import numpy as np
import pytest
import tensorflow as tf

from coldchain.compiler.passes.optimize import OPTIMIZATIONS
from tests.compiler.passes.rewriting import rewritten, work_in
from tests.models import normal
from tests.saving import v1

GAMMA, BETA, MEAN = (normal(4, seed=seed) for seed in range(3))
VARIANCE = normal(4, seed=3) ** 2 + 0.1
IMAGE = (None, 6, 6, 2)


def conv(x):
    return tf.nn.conv2d(x, normal(3, 3, 2, 4), 1, "SAME")


def arithmetic(x):
    return tf.nn.batch_normalization(x, MEAN, VARIANCE, BETA, GAMMA, 1e-3)


def fused(x, training=False):
    return v1.nn.fused_batch_norm(x, GAMMA, BETA, MEAN, VARIANCE, epsilon=1e-3, is_training=training)[0]


def transposed(x):
    return tf.nn.conv2d_transpose(x, normal(3, 3, 4, 2), [tf.shape(x)[0], 12, 12, 4], 2)


LINEAR = {
    "conv": (conv, IMAGE),
    "conv with bias": (lambda x: tf.nn.bias_add(conv(x), normal(4, seed=9)), IMAGE),
    "depthwise": (lambda x: tf.nn.depthwise_conv2d(x, normal(3, 3, 2, 2), [1] * 4, "SAME"), IMAGE),
    "separable": (lambda x: tf.nn.separable_conv2d(x, normal(3, 3, 2, 2), normal(1, 1, 4, 4), [1] * 4, "SAME"), IMAGE),
    "atrous": (lambda x: tf.nn.atrous_conv2d(x, normal(3, 3, 2, 4), 2, "SAME"), IMAGE),
    "transposed": (transposed, IMAGE),
    "conv1d": (lambda x: tf.nn.conv1d(x, normal(3, 2, 4), 1, "SAME"), (None, 6, 2)),
    "conv3d": (lambda x: tf.nn.conv3d(x, normal(2, 2, 2, 2, 4), [1] * 5, "SAME"), (None, 3, 3, 3, 2)),
    "dense": (lambda x: x @ normal(4, 4), (None, 4)),
    "dense, weights transposed": (lambda x: tf.matmul(x, normal(4, 4), transpose_b=True), (None, 4)),
    "dense on sequences": (lambda x: x @ normal(3, 4), (None, 5, 3)),
}


@pytest.mark.parametrize(
    ("kind", "norm"),
    [(kind, arithmetic) for kind in LINEAR] + [(kind, fused) for kind in LINEAR if LINEAR[kind][1] == IMAGE],
)
def test_batch_norm_becomes_one_bias(kind, norm):
    linear, shape = LINEAR[kind]
    ops = work_in(rewritten(OPTIMIZATIONS, lambda x: norm(linear(x)), shape))
    assert ops.count("BiasAdd") == 1
    assert not {"Mul", "AddV2", "FusedBatchNormV3"} & set(ops)


def both(x):
    shared = conv(x)
    return arithmetic(shared), shared


@pytest.mark.parametrize(
    ("build", "stays"),
    [
        (both, "Mul"),
        (lambda x: fused(conv(x), training=True), "FusedBatchNormV3"),
        (lambda x: conv(x) * normal(6, 1), "Mul"),
        (lambda x: tf.nn.conv2d(x, normal(3, 3, 2, 6), 1, "SAME") * normal(6, 1), "Mul"),
        (lambda x: arithmetic(tf.nn.relu(conv(x))), "Mul"),
        (lambda x: VARIANCE / (conv(x) + 50), "RealDiv"),
        (lambda x: conv(x) * np.float32([1, np.inf, 1, 1]), "Mul"),
        (lambda x: conv(x) * normal(1, 1, 1, 1, 4), "Mul"),
    ],
    ids=[
        "two readers",
        "training",
        "rows",
        "rows as many as channels",
        "after relu",
        "divisor",
        "infinite",
        "new axis",
    ],
)
def test_what_must_not_be_folded(build, stays):
    assert stays in work_in(rewritten(OPTIMIZATIONS, build, IMAGE))


def test_weights_that_two_convolutions_share_are_scaled_for_one_only():
    def build(x, other):
        weights = tf.constant(normal(3, 3, 2, 4))
        return arithmetic(tf.nn.conv2d(x, weights, 1, "SAME")), tf.nn.conv2d(other, weights, 1, "SAME")

    assert work_in(rewritten(OPTIMIZATIONS, build, IMAGE, IMAGE)) == ["BiasAdd", "Conv2D", "Conv2D"]


@pytest.mark.parametrize("functional", [True, False], ids=["tf2", "tf1"])
def test_inside_a_loop(functional):
    def build(x):
        return tf.while_loop(lambda i, _: i < 3, lambda i, h: (i + 1, tf.tanh(arithmetic(h @ normal(4, 4)))), [0, x])[1]

    ops = work_in(rewritten(OPTIMIZATIONS, build, (None, 4), functional=functional))
    assert "BiasAdd" in ops
    assert "Mul" not in ops
