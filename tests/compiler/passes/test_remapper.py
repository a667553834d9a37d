"""model.pb is right in a default session, also where TensorFlow would fuse its ops into something else."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import tensorflow as tf

import coldchain
from coldchain.compiler.checks.diagnose.faulty_pass import RUNTIME_REWRITES
from coldchain.compiler.graph.fences import FENCE
from coldchain.compiler.graph.graphdef import from_graph_def, to_graph_def
from coldchain.compiler.passes.remapper import fence_wrong_fusions
from tests.compiler.checks.graphs import frozen, save
from tests.models import normal, ops_in, run_bundle
from tests.saving import assert_computes, freeze, save_tf2, tf1_session, v1

nn = tf.nn
ROWS, TOKENS, IMAGE, HEADS = (3, 8), (3, 5, 8), (2, 4, 4, 4), (2, 3, 4, 8)
GAMMA, BETA = normal(8, seed=1), normal(8, seed=2)


def norm(x, epsilon=1e-3, axes=None, variance_axes=None, gamma=None, beta=None):
    axes, width = axes or [len(x.shape) - 1], x.shape[-1]
    mean = tf.reduce_mean(x, axes, keepdims=True)
    variance = tf.reduce_mean(tf.math.squared_difference(x, mean), variance_axes or axes, keepdims=True)
    gamma, beta = GAMMA[:width] if gamma is None else gamma, BETA[:width] if beta is None else beta
    return nn.batch_normalization(x, mean, variance, beta, gamma, epsilon)


def modulated(x):
    mean = tf.reduce_mean(x, [2], keepdims=True)
    variance = tf.reduce_mean(tf.math.squared_difference(x, mean), [2], keepdims=True)
    gamma, beta = tf.unstack(x[0, :2])
    return (x - mean) * tf.math.rsqrt(variance + 1e-3) * gamma + beta


def by_batch_norm(x, width):
    rows = tf.shape(x)[0] * (40 // width)
    parameters = tf.fill([rows], 1.0), tf.fill([rows], 0.0)
    y = v1.nn.fused_batch_norm(tf.reshape(x, [1, rows, width, 1]), *parameters, data_format="NCHW")[0]
    return tf.reshape(y, tf.shape(x)) * GAMMA + BETA


def dense(x, **options):
    return nn.bias_add(tf.matmul(x, normal(8, 8), **options), BETA)


def conv(x, padding="SAME", channels=4):
    return nn.bias_add(nn.conv2d(x, normal(3, 3, channels, 4), 1, padding), BETA[:4])


def gelu(x, half=0.5):
    return x * (half * (1 + tf.math.erf(x * 0.5**0.5)))


def hard_swish(x, six=6.0):
    return x * nn.relu6(x + 3) / six


def scores(queries, keys, mask):
    return tf.matmul(queries * 0.3, keys, transpose_b=True) + mask


def second(x):
    return tf.split(x, 2, -1)[1]


def in_loop(step, x):
    return tf.while_loop(lambda i, x: i < 2, lambda i, x: (i + 1, step(x)), (0, x))[1]


MISTAKEN = {
    "layer norm's epsilon": (ROWS, lambda x: norm(x, 0.3)),
    "layer norm's axes": (TOKENS, lambda x: norm(x, variance_axes=[1, 2])),
    "layer norm's scalar gamma": (TOKENS, lambda x: norm(x, gamma=2.0, beta=1.0)),
    "layer norm's ports": (TOKENS, modulated),
    "layer norm in a loop": (ROWS, lambda x: in_loop(lambda x: norm(x, 0.3), x)),
    "layer norm in a branch": (ROWS, lambda x: tf.cond(x[0, 0] < 99, lambda: norm(tf.sin(x), 0.3), lambda: x)),
    "group norm by batch norm": (TOKENS, lambda x: by_batch_norm(x, 4)),
    "instance norm's axes": (IMAGE, lambda x: norm(x, axes=[1, 2], variance_axes=[1, 2, 3])),
    "instance norm's gamma": (IMAGE, lambda x: norm(x, axes=[2, 3])),
    "instance norm's port": (IMAGE, lambda x: norm(second(x), axes=[1, 2])),
    "almost GELU": (ROWS, lambda x: gelu(dense(x), 0.505)),
    "almost hard swish": (IMAGE, lambda x: hard_swish(conv(x), 6.2)),
    "steep leaky ReLU": (ROWS, lambda x: tf.maximum(x, x * 2)),
    "steep leaky ReLU by division": (ROWS, lambda x: tf.maximum(x / 0.5, x)),
    "steep leaky ReLU in a loop": (ROWS, lambda x: in_loop(lambda x: tf.maximum(x, x * 2), x)),
    "maximum of two ports": (ROWS, lambda x: (lambda a, b: tf.maximum(a * 0.2, b))(*tf.split(x, 2, 1))),
    "ELU after a transposed product": (ROWS, lambda x: nn.elu(dense(x + BETA, transpose_b=True) * GAMMA + BETA)),
    "attention's port": (HEADS, lambda x: scores(second(x), x[..., :4], x[:, :1, :, :4])),
    "attention's wider mask": (HEADS, lambda x: scores(x[0][None], x[0][None], x[:, :1, :, :4])),
    "bias of rank 3": (ROWS, lambda x: x @ normal(8, 8) + normal(1, 1, 8)),
    "padded batch": (IMAGE, lambda x: conv(tf.pad(x, [[1, 0], [1, 1], [1, 1], [0, 0]]), "VALID")),
    "padded channels": (IMAGE, lambda x: conv(tf.pad(x, [[0, 0], [1, 1], [1, 1], [2, 2]]), "VALID", 8)),
    "padded twice": (
        (1, 3, 3, 3, 2),
        lambda x: nn.conv3d(tf.pad(x, [[0, 0], *[[1, 2]] * 3, [0, 0]]), normal(2, 2, 2, 2, 3), [1] * 5, "SAME"),
    ),
}
FUSED_RIGHTLY = {
    "layer norm": (TOKENS, norm),
    "layer norm by batch norm": (TOKENS, lambda x: by_batch_norm(x, 8)),
    "instance norm": (IMAGE, lambda x: norm(x, 1e-5, [1, 2])),
    "GELU": (ROWS, lambda x: gelu(dense(x)) + nn.gelu(dense(-x)) + nn.gelu(dense(x * x), approximate=True)),
    "hard swish": (IMAGE, lambda x: hard_swish(conv(x))),
    "leaky ReLU": (ROWS, lambda x: tf.maximum(x, x * 0.2)),
    "attention": (HEADS, lambda x: scores(x, x, x[:, :1, :, :4])),
    "padding": (IMAGE, lambda x: conv(tf.pad(x, [[0, 0], [1, 2], [2, 1], [0, 0]]), "VALID")),
}


def graph_of(shape, build, functional=True):
    with tf1_session(functional) as session:
        tf.identity(build(v1.placeholder(tf.float32, (None, *shape[1:]), "x")), "y")
        graph = from_graph_def(session.graph.as_graph_def())
    graph.main.inputs, graph.main.outputs = ["x"], ["y"]
    return graph


def is_right_by_default(graph, x, expected):
    with tf.Graph().as_default(), v1.Session() as session:
        tf.import_graph_def(to_graph_def(graph), name="")
        try:
            found = session.run("y:0", {"x:0": x})
        except tf.errors.OpError:
            return False
    return found.shape == expected.shape and np.allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize("name", MISTAKEN)
def test_what_tensorflow_mistakes_is_right_once_it_is_fenced(name):
    shape, build = MISTAKEN[name]
    x = normal(*shape, seed=3)
    expected = build(tf.constant(x)).numpy()
    for functional in (True, False) if " in a " in name else (True,):
        graph = graph_of(shape, build, functional)
        assert fence_wrong_fusions(graph)
        assert is_right_by_default(graph, x, expected)


@pytest.mark.parametrize("name", FUSED_RIGHTLY)
def test_what_tensorflow_fuses_rightly_is_left_to_it(name):
    shape, build = FUSED_RIGHTLY[name]
    graph, x = graph_of(shape, build), normal(*shape, seed=3)
    assert not fence_wrong_fusions(graph)
    assert is_right_by_default(graph, x, build(tf.constant(x)).numpy())


def mistaken_twice(x):
    return {"y": norm(tf.maximum(x, x * 2), 0.3)}


@pytest.mark.parametrize("kind", ["session", "signature", "cut"])
def test_the_reference_is_not_rewritten_either(kind):
    if kind == "session":
        bundle = frozen(mistaken_twice, x=[None, 8])
    else:
        source = save_tf2(tf.function(mistaken_twice), [tf.TensorSpec([None, 8], name="x")])
        bundle = freeze(source, **({"outputs": ["y=batchnorm/add_1"]} if kind == "cut" else {}))
    x = normal(*ROWS)
    assert_computes({"x": x}, {"y": mistaken_twice(tf.constant(x))["y"].numpy()})
    assert not bundle.manifest.warnings and "remapping" not in tf.config.optimizer.get_experimental_options()
    assert FENCE in ops_in("bundle")


@pytest.mark.slow
def test_a_fenced_layer_norm_is_still_one_op_in_onnx():
    frozen(mistaken_twice, {"targets": ["onnx"]}, x=[None, 8])
    assert "LayerNormalization" in [node.op_type for node in onnx.load("bundle/onnx/model.onnx").graph.node]


def test_a_rewrite_that_no_rule_knows_is_named_and_kept_off(monkeypatch):
    monkeypatch.setattr("coldchain.compiler.passes.remapper._RULES", ())
    (warning,) = frozen(mistaken_twice, x=[None, 8]).manifest.warnings
    assert warning.startswith(RUNTIME_REWRITES)
    x = normal(*ROWS)
    np.testing.assert_allclose(run_bundle("bundle", {"x": x})["y"], mistaken_twice(tf.constant(x))["y"], atol=1e-5)


def test_compare_runs_a_file_as_users_do_and_blames_the_runtime():
    save("stock.pb", mistaken_twice, x=[None, 8])
    check = coldchain.compare("stock.pb", "stock.pb", coldchain.Recipe.of(outputs=["y"])).variants["stock.pb"]
    assert check.verdict == "fail" and check.diagnosis[0].startswith(RUNTIME_REWRITES)


@pytest.mark.slow
@pytest.mark.parametrize("setup", ["pass", "import coldchain.compiler.passes.remapper as m; m._RULES = ()"])
def test_an_export_without_onednn_is_right_with_it(setup, monkeypatch):
    def model(x):
        return mistaken_twice(tf.reshape(nn.relu(conv(x, channels=2)), [-1, 8]))

    save("source.pb", model, x=[None, 4, 4, 4])
    monkeypatch.setenv("TF_ENABLE_ONEDNN_OPTS", "0")
    code = f"{setup}; import coldchain; coldchain.freeze('source.pb', 'bundle', coldchain.Recipe.of(outputs=['y']))"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert (RUNTIME_REWRITES in Path("bundle/manifest.json").read_text()) == (setup != "pass")
    x = normal(*IMAGE)
    np.testing.assert_allclose(run_bundle("bundle", {"x": x})["y"], model(tf.constant(x))["y"], atol=1e-4)
