import itertools

import pytest
import tensorflow as tf

from coldchain.compiler.passes.fold_padding import fold_padding
from tests.compiler.passes.rewriting import rewritten, work_in
from tests.models import normal


def padded(x, before, after, kernel=3, stride=1, dilation=1, **how):
    x = tf.pad(x, [[0, 0], [before, after], [before, after], [0, 0]], **how)
    return tf.nn.conv2d(x, normal(kernel, kernel, 2, 3), stride, "VALID", dilations=dilation)


@pytest.mark.parametrize(
    ("size", "arguments"),
    [(None, (1, 1)), (8, (0, 1, 3, 2)), (7, (1, 1, 3, 2)), (8, (1, 2, 5, 2)), (8, (2, 2, 3, 1, 2))],
)
def test_padding_that_same_would_add_goes(size, arguments):
    graph = rewritten([fold_padding], lambda x: padded(x, *arguments), (None, size, size, 2))
    assert work_in(graph) == ["Conv2D"]


@pytest.mark.parametrize(
    ("size", "arguments", "how"),
    [
        (8, (1, 1, 3, 2), {}),
        (None, (1, 1, 3, 2), {}),
        (8, (1, 1), {"constant_values": 1}),
        (8, (1, 1), {"mode": "REFLECT"}),
    ],
)
def test_other_padding_stays(size, arguments, how):
    graph = rewritten([fold_padding], lambda x: padded(x, *arguments, **how), (None, size, size, 2))
    assert len(work_in(graph)) == 2


def test_no_amount_kernel_or_stride_changes_the_numbers():
    cases = list(itertools.product(range(3), range(3), (1, 2, 3, 4), (1, 2, 3)))
    graph = rewritten([fold_padding], lambda x: [padded(x, *case) for case in cases], (None, 7, 10, 2))
    assert 0 < graph.op_counts()["Pad"] < len(cases)
