import tensorflow as tf

from tests.compiler.targets.converting import case, written
from tests.models import normal


def test_a_product_of_two_inputs_keeps_its_relu():
    def products(x, y):
        return (
            tf.nn.relu(x @ y),
            tf.nn.relu6(tf.matmul(x * 2, y, transpose_a=True)),
            tf.maximum(tf.reshape(tf.matmul(x * 3, tf.transpose(y), transpose_b=True), [-1]), 0),
            tf.nn.relu(tf.raw_ops.BatchMatMulV2(x=x * 4, y=y)),
        )

    written(case(products, {"x": normal(8, 8), "y": normal(8, 8, seed=1)}), "litert")
