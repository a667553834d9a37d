import pytest
import tensorflow as tf

from coldchain.compiler.passes.lowering.dense_layers import unflatten_dense_layers
from coldchain.compiler.passes.optimize import OPTIMIZATIONS
from tests.compiler.passes.rewriting import rewritten, work_in
from tests.compiler.targets.converting import case, written
from tests.models import normal

PASSES = [*OPTIMIZATIONS, unflatten_dense_layers]


def keras_2(x):
    return tf.tensordot(x, normal(x.shape[-1], 3), 1) + normal(3)


def flattened(x, restore=lambda sizes: (sizes[0], sizes[1], 3)):
    rows = tf.matmul(tf.reshape(x, (-1, 4)), normal(3, 4), transpose_b=True)
    return tf.reshape(tf.nn.bias_add(rows, normal(3)), restore(tf.shape(x)))


@pytest.mark.parametrize("shape", [(None, None, 4), (None, 5, 4), (2, 5, 4)])
@pytest.mark.parametrize("layer", [keras_2, flattened])
def test_only_the_product_and_its_bias_are_left(layer, shape):
    assert work_in(rewritten(PASSES, layer, shape)) == ["BatchMatMulV2", "BiasAdd"]


@pytest.mark.parametrize(
    "model",
    [
        lambda x: flattened(x, lambda sizes: (sizes[1], sizes[0], 3)),
        lambda x: flattened(x, lambda sizes: (sizes[0], -1, 5)),
        lambda x: tf.reshape(tf.reshape(x, (-1, 2)) @ normal(2, 2), tf.shape(x)),
        lambda x: tf.reshape(tf.reshape(x[:1], (-1, 4)) @ normal(4, 3) + normal(5, 3), (1, 5, 3)),
        lambda x: [tf.reshape(rows := tf.reshape(x, (-1, 4)) @ normal(4, 4), tf.shape(x)), rows],
    ],
)
def test_reshapes_that_do_more_stay(model):
    assert "MatMul" in work_in(rewritten(PASSES, model, (None, 5, 4)))


@pytest.mark.parametrize("target", ["onnx", "litert"])
def test_targets_compute_them_for_any_size(target):
    def model(x, image):
        return keras_2(tf.nn.relu(flattened(x))), tf.nn.relu(keras_2(image))

    feeds = [{"x": normal(n, size, 4), "image": normal(n, 2, size, 4)} for n, size in [(1, 1), (2, 6)]]
    written(case(model, *feeds), target)
