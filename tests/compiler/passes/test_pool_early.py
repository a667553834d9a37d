import pytest
import tensorflow as tf

from coldchain.compiler.passes.pool_early import pool_early
from tests.compiler.passes.rewriting import rewritten
from tests.models import normal


def convolution(x, size=1, stride=1, padding="SAME"):
    return tf.nn.conv2d(x, normal(size, size, 4, 2), stride, padding)


def pools_first(build):
    graph = rewritten([pool_early], build, (None, 7, 6, 4))
    return [node.op for node in graph.main.in_order() if node.op in ("AvgPool", "Conv2D")] == ["AvgPool", "Conv2D"]


@pytest.mark.parametrize("window", [(2, 2, "VALID"), (3, 2, "SAME")])
@pytest.mark.parametrize("layer", [convolution, lambda x: tf.nn.bias_add(convolution(x), normal(2))])
def test_the_average_comes_first(layer, window):
    assert pools_first(lambda x: tf.nn.avg_pool2d(layer(x), *window))


@pytest.mark.parametrize(
    "layer",
    [
        lambda x: convolution(x, size=3),
        lambda x: convolution(x, stride=2),
        lambda x: convolution(x, padding=[[0, 0], [1, 1], [1, 1], [0, 0]]),
        lambda x: tf.nn.relu(convolution(x)),
    ],
)
def test_other_layers_stay_first(layer):
    assert not pools_first(lambda x: tf.nn.avg_pool2d(layer(x), 2, 2, "VALID"))


def test_nothing_moves_where_no_work_is_saved():
    assert not pools_first(lambda x: tf.nn.avg_pool2d(convolution(x), 2, 1, "SAME"))
    assert not pools_first(lambda x: [tf.nn.avg_pool2d(y := convolution(x), 2, 2, "SAME"), y])
