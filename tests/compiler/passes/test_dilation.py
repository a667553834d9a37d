import numpy as np
import pytest
import tensorflow as tf

from coldchain.compiler.passes.lowering.dilation import bias_before_squeeze, fold_dilation
from coldchain.compiler.passes.optimize import OPTIMIZATIONS
from tests.compiler.passes.rewriting import rewritten, work_in
from tests.compiler.targets.converting import TARGETS, case, written
from tests.models import normal

PASSES = [*OPTIMIZATIONS, fold_dilation, bias_before_squeeze]


def causal(x):
    padded = tf.pad(x, [[0, 0], [8, 0], [0, 0]])
    return tf.nn.relu(tf.nn.convolution(padded, normal(3, 4, 5), dilations=4) + normal(5))


def by_hand(x, paddings, crops):
    return tf.batch_to_space(
        tf.nn.conv2d(tf.space_to_batch(x, [2, 2], paddings), normal(2, 2, 4, 3), 1, "VALID"), [2, 2], crops
    )


@pytest.mark.parametrize("length", [7, None])
def test_a_causal_convolution_becomes_one_op_with_its_bias_and_relu_next_to_it(length):
    graph = rewritten(PASSES, causal, (None, length, 4))
    ops = [node.op for node in graph.main.in_order() if node.op in work_in(graph)]
    assert ops == ["Pad", "ExpandDims", "Conv2D", "BiasAdd", "Relu", "Squeeze"]


@pytest.mark.parametrize(
    "model",
    [
        lambda x: by_hand(x, [[0, 0], [0, 0]], [[1, 0], [0, 0]]),
        lambda x: by_hand(x, [[tf.shape(x)[0] * 2, 0], [0, 0]], [[0, 0], [0, 0]]),
        lambda x: tf.batch_to_space(
            tf.nn.conv2d(tf.space_to_batch(x, [2, 2], [[0, 0]] * 2), normal(2, 2, 4, 3), 1, "SAME"),
            [2, 2],
            [[0, 0]] * 2,
        ),
    ],
)
def test_what_is_no_dilated_convolution_is_left(model):
    assert "BatchToSpaceND" in work_in(rewritten(PASSES, model, (None, 6, 6, 4)))


@pytest.mark.parametrize("target", TARGETS)
def test_every_target_computes_them_for_any_size(target):
    def model(x, image):
        return (
            causal(x),
            tf.nn.atrous_conv2d(image, normal(3, 2, 4, 3), 3, "SAME"),
            tf.nn.depthwise_conv2d(image, normal(2, 3, 4, 2), [1] * 4, "VALID", dilations=[2, 3]),
        )

    sizes = [(1, 1, 7), (2, 6, 8), (1, 13, 12)]
    feeds = [{"x": normal(n, length, 4), "image": np.tanh(normal(n, side, side + 1, 4))} for n, length, side in sizes]
    written(case(model, *feeds), target)
