"""With its weights as variables, a graph is rewritten and run as it is with default settings and constants."""

from collections import Counter
from contextlib import closing

import numpy as np
import pytest
import tensorflow as tf

from coldchain.compiler.graph.graphdef import to_graph_def, to_skeleton
from coldchain.compiler.graph.session import new_session
from coldchain.compiler.graph.skeleton import Skeleton
from tests.compiler.passes.rewriting import rewritten
from tests.models import normal

pytestmark = pytest.mark.usefixtures("weights_apart")


def kernels_and_result(skeleton, graph, shape):
    with closing(new_session(skeleton)) as session:
        ran, wanted = tf.compat.v1.RunMetadata(), tf.compat.v1.RunOptions(output_partition_graphs=True)
        feed = {graph.contract.inputs["x0"].tensor: normal(*shape)}
        result = session.run(graph.contract.outputs["y0"].tensor, feed, wanted, ran)
        variables = sum(op.type == "ReadVariableOp" for op in session.graph.get_operations())
    ops = Counter(node.op for part in ran.partition_graphs for node in part.node)
    for op in ("Const", "Identity", "VarHandleOp", "ReadVariableOp"):
        del ops[op]
    return ops, result, variables


def convolution(x, seed=0):
    return tf.nn.conv2d(x, normal(3, 3, 16, 16, seed=seed) / 9, 1, "SAME")


def layer_norm(x):
    mean, variance = tf.nn.moments(x, [-1], keepdims=True)
    return tf.nn.batch_normalization(x, mean, variance, normal(64), normal(64, seed=1), 1e-6)


def transformer(x):
    hidden = layer_norm(x + tf.nn.softmax(x @ normal(64, 64) / 8 @ tf.transpose(x, (0, 2, 1))) @ x)
    return tf.nn.gelu(tf.nn.bias_add(tf.reshape(hidden, (-1, 64)) @ normal(64, 64, seed=1), normal(64)))


def convolutions(x):
    return tf.nn.relu(
        tf.nn.bias_add(convolution(tf.pad(tf.nn.elu(convolution(x)), [[0, 0], *[[1, 1]] * 2, [0, 0]]), 1), normal(16))
    )


@pytest.mark.parametrize(
    ("model", "shape", "variables"),
    [
        (transformer, (2, 5, 64), 2),
        (convolutions, (1, 8, 8, 16), 2),
        (lambda x: tf.gather(normal(64, 64), tf.argmax(x, 1)), (3, 64), 1),
        (lambda x: convolution(convolution(x), 1) * normal(16), (1, 8, 8, 16), 1),
        (lambda x: tf.identity(convolution(x)) * tf.exp(normal(16)), (1, 8, 8, 16), 0),
        (lambda x: convolution(x * 3), (1, 8, 8, 16), 0),
        (lambda x: x / normal(64, 64) @ normal(64, 64, seed=1), (64, 64), 1),
    ],
)
def test_tensorflow_picks_the_same_kernels(model, shape, variables):
    graph = rewritten([], model, shape)
    ops, expected, _ = kernels_and_result(Skeleton(to_graph_def(graph)), graph, shape)
    found = kernels_and_result(to_skeleton(graph), graph, shape)
    assert (found[0], found[2]) == (ops, variables)
    np.testing.assert_allclose(found[1], expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("functional", [False, True])
def test_weights_inside_loops_and_branches_are_variables_too(functional):
    def step(i, h):
        return i + 1, tf.cond(i < 1, lambda: h @ normal(64, 64) / 8, lambda: h @ normal(64, 64, seed=1) / 8)

    graph = rewritten([], lambda x: tf.while_loop(lambda i, _: i < 3, step, (0, x))[1], (2, 64), functional=functional)
    with closing(new_session(skeleton := to_skeleton(graph))):
        assert str(skeleton.message).count("ReadVariableOp") == 2
