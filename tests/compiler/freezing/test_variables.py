import numpy as np
import pytest
import tensorflow as tf

import coldchain
from tests.models import normal, ops_in, read_graph_def
from tests.saving import assert_computes, freeze, save_checkpoint, save_tf1, save_tf2, tf1_session, v1

W, X = normal(3, 3), normal(2, 3, seed=1)
SPEC = tf.TensorSpec([None, 3], name="x")
READS = {
    "read": lambda w: w + 0,
    "gather": lambda w: tf.gather(w, [2, 0, 1]),
    "batched gather": lambda w: tf.gather(w, [[0, 1, 1]] * 3, batch_dims=1),
    "gather_nd": lambda w: tf.gather_nd(w, [[1], [1], [0]]),
    "shape": lambda w: (
        W / tf.cast(tf.raw_ops.VariableShape(input=w.handle)[0] if hasattr(w, "handle") else 3, tf.float32)
    ),
}


def nested(x, weights):
    """A branch inside a loop inside a loop, with the variable read only at the bottom."""

    def inner(j, h):
        return j + 1, tf.cond(tf.reduce_sum(h) > 0, lambda: tf.tanh(h @ weights()), lambda: h @ weights() - 1)

    def outer(i, h):
        return i + 1, tf.while_loop(lambda j, _: j < 2, inner, [0, h])[1]

    return tf.while_loop(lambda i, _: i < 2, outer, [0, x])[1]


@pytest.mark.parametrize("read", READS)
@pytest.mark.parametrize("form", ["tf1", "tf1 functional", "tf2"])
def test_reads_inside_nested_control_flow(form, read):
    if form == "tf2":
        w = tf.Variable(W)
        inner = tf.function(lambda: READS[read](w))
        source = save_tf2(lambda x: {"y": nested(x, inner)}, [SPEC], w=w)
    else:
        with tf1_session(functional=form != "tf1") as session:
            x, w = v1.placeholder(tf.float32, [None, 3]), v1.Variable(W, use_resource=True)
            source = save_tf1(session, {"x": x}, {"y": nested(x, lambda: READS[read](w))})
    freeze(source)
    assert_computes({"x": X}, {"y": nested(tf.constant(X), lambda: READS[read](tf.constant(W)))})


def test_a_reference_variable_in_a_loop():
    with tf1_session() as session:
        x, w = v1.placeholder(tf.float32, [None, 3]), v1.Variable(W, use_resource=False)
        source = save_tf1(session, {"x": x}, {"y": nested(x, lambda: w)})
    freeze(source, optimize=False)
    assert_computes({"x": X}, {"y": nested(tf.constant(X), lambda: W)})


def test_a_case_and_a_compiled_function():
    a, b = tf.Variable(W), tf.Variable(W.T)
    compiled = tf.function(lambda x: x @ tf.gather(b, [1, 2, 0]), jit_compile=True)

    def model(x, which):
        return {"y": tf.switch_case(which, [lambda: x @ a, lambda: compiled(x), lambda: -x])}

    freeze(save_tf2(model, [SPEC, tf.TensorSpec([], tf.int32, name="which")], a=a, b=b))
    for which, y in enumerate([X @ W, X @ W.T[[1, 2, 0]], -X]):
        assert_computes({"x": X, "which": which}, {"y": y})


def test_a_branch_that_chooses_between_variables():
    a, b = tf.Variable(W), tf.Variable(-W)

    def model(x, first):
        handle = tf.cond(first, lambda: a.handle, lambda: b.handle)
        return {"y": x @ tf.raw_ops.ReadVariableOp(resource=handle, dtype=tf.float32)}

    freeze(save_tf2(model, [SPEC, tf.TensorSpec([], tf.bool, name="first")], a=a, b=b))
    assert_computes({"x": X, "first": False}, {"y": X @ -W})


@pytest.mark.parametrize("resource", [False, True])
@pytest.mark.parametrize("functional", [False, True])
@pytest.mark.parametrize("flag", ["pinned", "default", "variable"])
def test_a_training_branch_goes(flag, functional, resource):
    if functional and not resource:
        pytest.skip("TensorFlow cannot write a reference variable inside a function")
    with tf1_session(functional) as session:
        x, mean = v1.placeholder(tf.float32, [None, 3], name="x"), v1.Variable(W[0], use_resource=resource)
        training = {
            "pinned": lambda: v1.placeholder(tf.bool, [], name="phase"),
            "default": lambda: v1.placeholder_with_default(False, []),
            "variable": lambda: tf.equal(v1.Variable(0, use_resource=resource), 1),
        }[flag]()

        def update():
            with tf.control_dependencies([v1.assign_sub(mean, tf.reduce_mean(x, 0))]):
                return tf.nn.dropout(x, 0.5)

        tf.identity(tf.cond(training, update, lambda: x - mean), name="y")
        source = save_checkpoint(session)
    if flag == "pinned":
        with pytest.raises(coldchain.Refused, match="--pin phase:0=false"):
            freeze(source, inputs=["x:0"], outputs=["y:0"])
    freeze(source, outputs=["y:0"], pins=["phase:0=false"] if flag == "pinned" else [], optimize=False)
    assert {"Switch", "Merge", "If", "RandomUniform"}.isdisjoint(ops_in("bundle"))
    assert_computes({"x": X}, {"y": X - W[0]})


@pytest.mark.parametrize("form", ["tf1", "tf1 reference", "tf2"])
def test_writes_that_reach_no_output_go_even_inside_a_loop(form):
    def model(x, w, calls, total):
        def step(i, h):
            with tf.control_dependencies([calls.assign_add(1.0), total.assign(calls * tf.reduce_sum(h))]):
                return i + 1, h @ w

        return {"y": tf.while_loop(lambda i, _: i < 2, step, [0, x])[1]}

    if form == "tf2":
        variables = [tf.Variable(value) for value in (W, 0.0, 0.0)]
        source = save_tf2(lambda x: model(x, *variables), [SPEC], variables_=variables)
    else:
        with tf1_session() as session:
            x = v1.placeholder(tf.float32, [None, 3])
            variables = [v1.Variable(value, use_resource=form == "tf1") for value in (W, 0.0, 0.0)]
            source = save_tf1(session, {"x": x}, model(x, *variables))
    freeze(source)
    assert_computes({"x": X}, {"y": X @ W @ W})


def test_device_pins_go():
    with tf1_session() as session:
        x = v1.placeholder(tf.float32, [None, 3], name="x")
        tf.matmul(x, v1.Variable(W), name="y")
        prefix = save_checkpoint(session)
        meta = v1.train.export_meta_graph(saver_def=v1.train.Saver().saver_def)
    for node in meta.graph_def.node:
        node.device = "/job:worker/task:3/device:GPU:1"
    tf.io.write_file(f"{prefix}.meta", meta.SerializeToString())
    freeze(prefix)
    assert {node.device for node in read_graph_def("bundle").node} == {""}
    assert_computes({"x": X}, {"y": X @ W})


def test_the_saver_decides_which_values_are_restored():
    with tf1_session() as session:
        x, w = v1.placeholder(tf.float32, [None, 3], name="x"), v1.Variable(W, name="w")
        tf.matmul(x, w, name="y")
        prefix = save_checkpoint(session, var_list={"w/average": w, "w": v1.Variable(np.zeros_like(W))})
    freeze(prefix)
    assert_computes({"x": X}, {"y": X @ W})
