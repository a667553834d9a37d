from pathlib import Path

import pytest
import tensorflow as tf

from coldchain.compiler.passes.unfuse_small_products import unfuse_small_products
from tests.compiler.passes.rewriting import rewritten, work_in
from tests.models import normal, read_frozen
from tests.saving import freeze, save_tf2


def dense(x, width=4):
    return tf.nn.bias_add(x @ (normal(x.shape[1], width) / 30), normal(width))


def test_only_a_small_product_loses_its_bias():
    graph = rewritten([unfuse_small_products], lambda x: [dense(x, 512), dense(x, 513)], (None, 512))
    assert work_in(graph) == ["BiasAdd", "MatMul", "MatMul", "Sub"]


@pytest.mark.parametrize("functional", [True, False])
def test_inside_a_loop(functional):
    def build(x):
        return tf.while_loop(lambda i, _: i < 3, lambda i, h: (i + 1, dense(h)), (0, x))[1]

    assert "BiasAdd" not in work_in(rewritten([unfuse_small_products], build, (None, 4), functional=functional))


def test_model_pb_subtracts_the_bias_and_freezing_alone_keeps_it():
    source = save_tf2(lambda x: {"y": dense(x)}, [tf.TensorSpec([None, 4])])
    freeze(source)
    assert work_in(read_frozen(Path("bundle"))) == ["MatMul", "Sub"]
    freeze(source, optimize=False)
    assert work_in(read_frozen(Path("bundle"))) == ["BiasAdd", "MatMul"]
