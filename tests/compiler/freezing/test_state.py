import keras
import numpy as np
import pytest
import tensorflow as tf

import coldchain
from tests.models import normal, run_bundle
from tests.saving import assert_computes, freeze, save_tf1, save_tf2, tf1_session, v1

SPEC = tf.TensorSpec([2], name="x")


def stream(bundle, steps):
    """Call the bundle on each feed in turn, handing its state on as a user would."""
    state, results = dict(np.load("bundle/state.npz")), []
    for feed in steps:
        results.append(run_bundle("bundle", feed | state))
        state = {name: results[-1][output] for name, output in bundle.contract.state.items()}
    return results


@pytest.mark.parametrize("layer", [keras.layers.GRU, keras.layers.LSTM])
def test_a_stateful_rnn_is_refused_or_made_explicit(layer):
    x = keras.Input((3, 2), batch_size=2, name="x")
    model = keras.Model(x, layer(4, stateful=True, name="y")(x))
    model.save("model.keras")
    with pytest.raises(coldchain.Refused, match=r'(?s)AssignVariableOp.* writes .*output "y".*--explicit-state'):
        freeze("model.keras")

    bundle = freeze("model.keras", explicit_state=True)
    steps = [normal(2, 3, 2, seed=seed) for seed in range(3)]
    for step, result in zip(steps, stream(bundle, [{"x": step} for step in steps]), strict=True):
        np.testing.assert_allclose(result["y"], model(step), atol=1e-5)
    assert bundle.checks.probes["step"] > 1


@pytest.mark.parametrize("form", ["tf1", "tf1 reference", "tf2"])
def test_a_running_total(form):
    if form == "tf2":
        total = tf.Variable([1.0, 2.0], name="total")
        source = save_tf2(lambda x: {"y": total.assign_add(x) * 2}, [SPEC], total=total)
    else:
        with tf1_session() as session:
            x, total = (
                v1.placeholder(tf.float32, [2]),
                v1.Variable([1.0, 2.0], name="total", use_resource=form == "tf1"),
            )
            source = save_tf1(session, {"x": x}, {"y": total.assign_add(x) * 2})
    bundle = freeze(source, explicit_state=True)
    assert bundle.contract.state == {"state_total": "next_state_total"}
    assert [result["y"].tolist() for result in stream(bundle, [{"x": [1, 1]}] * 2)] == [[4, 6], [6, 8]]


def test_state_that_reaches_the_output_only_through_other_state():
    older, old = tf.Variable([0.0, 0.0], name="older"), tf.Variable([0.0, 0.0], name="old")

    def delay(x):
        y = older + 0
        older.assign(old)
        old.assign(x)
        return {"y": y}

    bundle = freeze(save_tf2(delay, [SPEC], older=older, old=old), explicit_state=True)
    assert [r["y"][0] for r in stream(bundle, [{"x": [n, n]} for n in (1, 2, 3, 4)])] == [0, 0, 1, 2]


def test_scratch_space_is_not_state():
    first, scratch = tf.Variable([9.0, 9.0]), tf.Variable([9.0, 9.0])

    def model(x):
        first.assign(x)
        scratch.assign(first * 2)
        scratch.assign_sub([1.0, 0.0])
        return {"y": scratch + x}

    assert freeze(save_tf2(model, [SPEC], first=first, scratch=scratch)).contract.state == {}
    assert_computes({"x": [1, 2]}, {"y": [2.0, 6.0]})


@pytest.mark.parametrize("form", ["tf1", "tf2"])
@pytest.mark.parametrize("use", ["branch", "loop"])
def test_state_that_only_steers_control_flow_is_still_state(form, use):
    def model(x, calls):
        late = calls.assign_add(1) > 1000  # no check would run long enough to see this
        if use == "branch":
            return {"y": x + tf.cond(late, lambda: 1.0, lambda: 0.0)}
        return {"y": tf.while_loop(lambda i, _: (i < 1) & late, lambda i, h: (i + 1, -h), [0, x])[1]}

    if form == "tf2":
        calls = tf.Variable(0, name="calls")
        source = save_tf2(lambda x: model(x, calls), [SPEC], calls=calls)
    else:
        with tf1_session() as session:
            x = v1.placeholder(tf.float32, [2])
            source = save_tf1(session, {"x": x}, model(x, v1.Variable(0, name="calls")))
    with pytest.raises(coldchain.Refused, match="writes calls"):
        freeze(source)


def in_a_branch(x, memory, calls):
    if x[0] > memory[0, 0]:
        memory.assign_add(tf.ones([3, 2]))
        calls.assign_add(1)
    return memory[0] * tf.cast(calls, tf.float32)


def in_nested_loops(x, memory, calls):
    y = memory[0]
    for i in tf.range(2):
        y += memory[1]
        for _ in tf.range(i + 1):
            if calls.assign_add(1) % 2 == 0:
                memory.assign(memory * 0.5 + x)
        y -= memory[2]
    return y + memory[0]


def as_a_ring_buffer(x, memory, calls):
    memory[calls % 3].assign(x)
    memory.scatter_add(tf.IndexedSlices([x], [calls.assign_add(1) % 3]))
    memory.scatter_nd_update([[2, 1]], x[:1])
    return tf.gather(memory, 0) + tf.reduce_sum(memory, 0)


@pytest.mark.parametrize("step", [in_a_branch, in_nested_loops, as_a_ring_buffer])
def test_state_however_it_is_written(step):
    memory, calls = tf.Variable(normal(3, 2), name="memory"), tf.Variable(0, name="calls")
    source = save_tf2(lambda x: {"y": step(x, memory, calls)}, [SPEC], memory=memory, calls=calls)
    with pytest.raises(coldchain.Refused, match=r"(?s)writes memory.*Pass --explicit-state"):
        freeze(source)
    feeds = [normal(2, seed=seed) * 2 for seed in range(8)]
    results = stream(freeze(source, explicit_state=True), [{"x": x} for x in feeds])
    expected = [step(tf.constant(x), memory, calls) for x in feeds]
    np.testing.assert_allclose([result["y"] for result in results], expected, atol=1e-5)


def test_scratch_space_that_a_loop_fills_is_not_state():
    total = tf.Variable([9.0, 9.0])

    def model(x):
        total.assign([0, 0])
        for row in x:
            total.assign_add(row)
        return {"y": total + 0}

    assert freeze(save_tf2(model, [tf.TensorSpec([None, 2], name="x")], total=total)).contract.state == {}
    assert_computes({"x": [[1, 2], [3, 4]]}, {"y": [4.0, 6.0]})


def test_a_write_inside_a_tf1_branch_cannot_be_made_explicit():
    with tf1_session() as session:
        x, peak = v1.placeholder(tf.float32, []), v1.Variable(0.0, name="peak")
        source = save_tf1(session, {"x": x}, {"y": tf.cond(x > peak, lambda: peak.assign(x) + 0, lambda: peak + 0)})
    with pytest.raises(coldchain.Refused, match=r"(?s)writes peak.*inside a TF1 loop or branch"):
        freeze(source, explicit_state=True)


def test_a_random_generator_is_state():
    generator = tf.random.Generator.from_seed(1)
    with pytest.raises(coldchain.Refused, match="keeps state"):
        freeze(save_tf2(lambda x: {"y": x + generator.normal([2])}, [SPEC], generator=generator))


def test_seed_state_and_training_mode_statistics_are_not_state():
    x = keras.Input((3, 2), name="x")
    model = keras.Model(x, keras.layers.LSTM(4, dropout=0.5, recurrent_dropout=0.5, name="y")(x))
    model.save("model.keras")
    freeze("model.keras")
    assert_computes({"x": normal(2, 3, 2)}, {"y": model(normal(2, 3, 2))})

    import tf_keras

    norm = tf_keras.layers.BatchNormalization()
    expected = norm(normal(2, 3, 3, 2), training=True)
    freeze(save_tf2(lambda x: {"y": norm(x, training=True)}, [tf.TensorSpec([None, 3, 3, 2], name="x")], norm=norm))
    assert_computes({"x": normal(2, 3, 3, 2)}, {"y": expected})
