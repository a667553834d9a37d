import random

import pytest
import tensorflow as tf

from coldchain.compiler.graph.shapes import Shapes
from coldchain.compiler.passes.optimize import OPTIMIZATIONS
from tests.compiler.passes.rewriting import rewritten
from tests.models import normal

WIDTH = 4
SHAPES = [(None, None, WIDTH), (None, 5, WIDTH), (2, 5, WIDTH)]


def weights(x, width=WIDTH):
    return normal(x.shape[-1], width) / 2


def flattened(x, width=WIDTH):
    sizes = tf.shape(x)
    return tf.reshape(tf.reshape(x, (-1, x.shape[-1])) @ weights(x, width) + 1, (sizes[0], sizes[1], width))


DENSE = {
    "matmul": lambda x, width=WIDTH: x @ weights(x, width),
    "transposed": lambda x, width=WIDTH: tf.matmul(x, weights(x, width).T, transpose_b=True),
    "tensordot": lambda x, width=WIDTH: tf.nn.bias_add(tf.tensordot(x, weights(x, width), 1), normal(width)),
    "einsum": lambda x, width=WIDTH: tf.einsum("abc,cd->abd", x, weights(x, width)),
    "flattened": flattened,
}


def layer_norm(x):
    mean, variance = tf.nn.moments(x, [2], keepdims=True)
    return (x - mean) * tf.math.rsqrt(variance + 0.1) * normal(1, 1, WIDTH)


def block(x, dense=DENSE["tensordot"]):
    return layer_norm(x + dense(tf.nn.gelu(dense(layer_norm(x), 6))))


def picked_products(build, *shapes, **options):
    """How many products the optimized graph runs on the picked position, and how many it has."""
    graph = rewritten(OPTIMIZATIONS, build, *shapes, **options)
    products = [node for node in graph.nodes() if "MatMul" in node.op or node.op == "Einsum"]
    return sum("/picked" in node.name for node in products), len(products)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("dense", DENSE)
def test_the_last_block_runs_on_one_token(dense, shape):
    assert picked_products(lambda x: block(x, DENSE[dense])[:, 0], shape) == (2, 2)


def test_the_products_get_one_row_for_each_sample():
    graph = rewritten(OPTIMIZATIONS, lambda x: block(x)[:, -1], (2, 5, WIDTH))
    shapes = Shapes(graph)
    assert sorted(shapes[node.output] for node in graph.main if node.op == "MatMul") == [(2, 4), (2, 6)]


@pytest.mark.parametrize(
    "pick", [lambda h: h[:, -1, :], lambda h: h[..., 2, :], lambda h: h[0, ...], lambda h: h[::2, 1]]
)
def test_any_slice_of_whole_rows_moves(pick):
    assert picked_products(lambda x: pick(block(x)), (None, 5, WIDTH)) == (2, 2)


def test_rows_are_regrouped_as_the_last_reshape_has_them():
    def build(x, like):
        return tf.reshape(block(x) @ normal(WIDTH, 3), (tf.shape(like)[1], -1, 3))[:, -1]

    assert picked_products(build, (None, 6, WIDTH), (2, None)) == (3, 3)


def test_it_stops_at_what_mixes_the_tokens():
    def attention(x):
        return x + tf.nn.softmax(tf.matmul(flattened(x), x, transpose_b=True)) @ x

    assert picked_products(lambda x: block(attention(x))[:, 0], SHAPES[0]) == (2, 5)


LEFT_ALONE = {
    "a part of each row": lambda x: block(x)[:, 0, 1:],
    "rows backwards": lambda x: block(x)[:, 0, ::-1],
    "one feature": lambda x: block(x)[..., 0],
    "all tokens are an output too": lambda x: [(h := block(x))[:, 0], h],
    "two slices": lambda x: (h := block(x))[:, 0] + h[:, 1],
    "the size is an output": lambda x: [(h := block(x))[:, 0], tf.shape(h)],
    "the place comes from the size": lambda x: (h := block(x))[tf.shape(h)[0] - 1],
    "a mean over tokens": lambda x: ((h := block(x)) - tf.reduce_mean(h, 1, keepdims=True))[:, 0],
    "a constant for each token": lambda x: (block(x) + normal(4, WIDTH))[:, 1],
    "rows that are cut anew": lambda x: tf.reshape(block(x), (-1, 8, 2))[:, 1],
    "rows in two groupings": lambda x: (tf.reshape(h := block(x), (-1, 1, 4)) * tf.reshape(h, (1, -1, 4)))[:, 1],
    "a product over tokens": lambda x: tf.einsum("abc,bd->adc", x, normal(4, 4))[:, 1],
    "a transposed product": lambda x: tf.matmul(x, normal(4, 4), transpose_a=True)[:, 1],
    "a bias for each token": lambda x: tf.nn.bias_add(block(x), normal(4), "NCW")[:, 1],
}


@pytest.mark.parametrize("case", LEFT_ALONE)
def test_left_alone(case):
    assert picked_products(LEFT_ALONE[case], (None, 4, WIDTH))[0] == 0


@pytest.mark.parametrize("functional", [True, False])
def test_in_a_loop(functional):
    def build(x):
        def step(turn, total):
            return turn + 1, total + layer_norm(tf.tanh(x * total[:, None]) @ normal(WIDTH, WIDTH))[:, turn]

        return tf.while_loop(lambda turn, _: turn < 3, step, (0, x[:, 0]))[1]

    assert picked_products(build, (2, 5, WIDTH), functional=functional)[1] == 1


def test_no_mix_of_layers_changes_the_numbers():
    layers = [
        *DENSE.values(),
        layer_norm,
        tf.nn.softmax,
        lambda x: x + flattened(x),
        lambda x: x * tf.reduce_sum(x, 1, keepdims=True),
        lambda x: tf.reshape(x, (4, -1, WIDTH)),
        lambda x: tf.reshape(x, (-1, 2, WIDTH)),
        lambda x: tf.reshape(x, (tf.shape(x)[1], tf.shape(x)[0], WIDTH)),
        lambda x: x + tf.reshape(tf.reshape(x, (2, -1, WIDTH)) @ weights(x), tf.shape(x)),
    ]

    def build(x):
        for seed in range(8):
            hidden, choice = x + seed, random.Random(seed).choice
            for _ in range(5):
                hidden = choice(layers)(hidden)
            yield hidden[:, choice([0, -1])]

    picked, products = picked_products(lambda x: list(build(x)), (None, 4, WIDTH))
    assert 0 < picked <= products
