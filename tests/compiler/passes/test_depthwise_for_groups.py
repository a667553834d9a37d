import pytest
import tensorflow as tf

from coldchain.compiler.passes.depthwise_for_groups import depthwise_for_groups
from tests.compiler.passes.rewriting import rewritten, work_in
from tests.models import normal


def convolved(kernel, strides=1, dilations=1):
    def build(x):
        return tf.nn.conv2d(x, normal(*kernel), strides, "SAME", dilations=dilations)

    return work_in(rewritten([depthwise_for_groups], build, (None, 7, 8, 4)))


@pytest.mark.parametrize("arguments", [((3, 3, 1, 4),), ((2, 5, 1, 12), 2)])
def test_a_group_for_each_channel_becomes_depthwise(arguments):
    assert convolved(*arguments) == ["DepthwiseConv2dNative"]


@pytest.mark.parametrize("arguments", [((3, 3, 2, 4),), ((3, 3, 1, 4), [1, 2]), ((3, 3, 1, 4), 1, 2)])
def test_wider_groups_uneven_strides_and_dilation_stay(arguments):
    assert convolved(*arguments) == ["Conv2D"]
