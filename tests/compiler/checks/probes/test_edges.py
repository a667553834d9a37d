"""Edge probes find what random ones miss, the check says what it never reached, and a variant may decline."""

from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from coldchain.compiler.checks.compare.judge import judge
from coldchain.compiler.probe_file import Probe, read_probes
from coldchain_registry.bundle import Contract, TensorSpec
from coldchain_registry.errors import OutsideDomain
from tests.compiler.checks.graphs import compared, frozen
from tests.models import normal
from tests.saving import v1

ROWS, IDS = [None, 3], ("int32", [None, 2])
BOUNDS = [-0.7, 0.3, 41.5]


def buckets(x):
    return tf.raw_ops.Bucketize(input=x, boundaries=BOUNDS)


def count(flags):
    return tf.reduce_sum(tf.cast(flags, "int32"), -1)


def nearest(x):
    return tf.image.resize(x, [14, 14], "nearest")


def nearest_by_dividing(x):
    for axis in (1, 2):
        scale = 14 / tf.cast(tf.shape(x)[axis], "float32")
        x = tf.gather(x, tf.cast((np.arange(14, dtype="f") + 0.5) / scale, "int32"), axis=axis)
    return x


def last_argmax(x):
    return 2 - tf.argmax(x[:, ::-1], 1)


DIFFERING = {
    "threshold": (ROWS, lambda x: x > 0.3, lambda x: x >= 0.3),
    "one column": (ROWS, lambda x: tf.where(x[:, 2:] > 0.3, x, -x), lambda x: tf.where(x[:, 2:] >= 0.3, x, -x)),
    "threshold of a scalar": ([], lambda x: x > 0.3, lambda x: x >= 0.3),
    "integer threshold": (IDS, lambda x: x * tf.cast(x < 5000, "int32"), lambda x: x * tf.cast(x <= 5000, "int32")),
    "bucket boundary": (ROWS, buckets, lambda x: count(~(x[..., None] <= BOUNDS))),
    "bucket of NaN": (ROWS, buckets, lambda x: count(x[..., None] >= BOUNDS)),
    "comparison with NaN": (ROWS, lambda x: x >= 0, lambda x: tf.where(x < 0, False, True)),
    "infinity": (ROWS, lambda x: tf.where(tf.math.is_finite(x), x, 7), lambda x: tf.where(tf.math.is_nan(x), 7.0, x)),
    "halves": (ROWS, tf.round, lambda x: tf.floor(x + 0.5)),
    "quotient": (ROWS, lambda x: x // 0.1, lambda x: tf.cast(tf.cast(x, "double") // float(np.float32(0.1)), "float")),
    "tie": (ROWS, lambda x: tf.argmax(x, 1), last_argmax),
    "large integer": (IDS, lambda x: x * 1009 % 1000, lambda x: tf.cast(tf.cast(x * 1009, "float32") % 1000, "int32")),
    "short sequence": ([None, None], lambda x: x[:, -3::-1], lambda x: x[:, tf.maximum(tf.shape(x)[1] - 3, 0) :: -1]),
    "empty batch": (ROWS, lambda x: x[-1:], lambda x: tf.reduce_sum(x[-1:], 0, keepdims=True)),
    "resize": ([None, None, None, 1], nearest, nearest_by_dividing),
}  # fmt: skip


@pytest.mark.parametrize("name", DIFFERING)
def test_a_difference_at_an_edge_alone_fails(name):
    spec, right, other = DIFFERING[name]
    assert compared(lambda x: {"y": right(x)}, lambda x: {"y": other(x)}, x=spec).verdict == "fail"
    assert compared(lambda x: {"y": right(x)}, lambda x: {"y": right(x)}, x=spec).verdict == "pass"


def test_nan_is_kept_from_ops_that_have_no_one_answer_for_it():
    def model(activation):
        return lambda x: {"y": tf.cast(activation(tf.where(x > 0.3, 2.0, x)) > 0.1, "float32")}

    differs_on_nan = model(lambda x: tf.where(tf.math.is_nan(x), 5.0, x))
    assert compared(model(tf.nn.relu), differs_on_nan, x=ROWS).verdict == "pass"
    assert compared(model(tf.identity), differs_on_nan, x=ROWS).verdict == "fail"


def test_edge_probes_are_counted_and_not_published_and_a_plain_network_has_none():
    bundle = frozen(lambda x: {"y": buckets(x)}, x=ROWS)
    assert bundle.checks.probes["edge"] == 3
    assert {probe.origin for probe in read_probes(Path("bundle/probes.npz"), bundle.contract)} == {"synthetic"}
    assert "edge" not in frozen(lambda x: {"y": tf.tanh(x @ normal(3, 2))}, x=ROWS).checks.probes


@pytest.mark.parametrize("functional", [True, False])
def test_branches_that_no_probe_took_are_listed(functional, request):
    def model(x):
        total = tf.reduce_sum(tf.sin(x))
        both = tf.cond(total > 0, lambda: x + 1, lambda: x * 2, name="usual")
        rare = tf.cond(total > 1e6, lambda: x - 1, lambda: x * 3, name="rare")
        never = tf.while_loop(lambda n, x: n > 1e6, lambda n, x: (n - 1, x + 1), (total, x), name="never")[1]
        twice = tf.while_loop(lambda n, x: n < 2, lambda n, x: (n + 1, x * 2), (0, x), name="twice")[1]
        ways = [lambda: x, lambda: -x, lambda: x * x]
        case = tf.switch_case(tf.cast(total > 0, "int32"), ways, name="case") if functional else x
        return {"y": both + rare + never + twice + case}

    if not functional:
        v1.disable_control_flow_v2()
        request.addfinalizer(v1.enable_control_flow_v2)
    checks = frozen(model, x=ROWS).checks
    expected = ["the true branch of rare", "the body of never", *["branch 2 of case"] * functional]
    assert checks.verdict == "pass" and len(checks.untaken_branches) == len(expected)
    for words in expected:
        assert any(branch.startswith(words) for branch in checks.untaken_branches)
        assert words in Path("bundle/report.html").read_text()


def judged(*probes):
    def run(feed):
        if feed["x"] > 100:
            raise OutsideDomain("x is too large.")
        return {"y": np.float32([1, 2, 3])[int(feed["x"])]}

    spec = TensorSpec(tensor="x:0", dtype="float32", shape=())
    probes = [Probe(origin, {"x": np.asarray(x, "f")}, {"y": np.asarray(x + 1, "f")}) for origin, x in probes]
    return judge(run, probes, Contract(inputs={"x": spec}, outputs={"y": spec}))


def test_a_variant_may_decline_what_is_made_up_and_no_sample():
    answered = ("synthetic", 0), ("synthetic", 1)
    check = judged(("synthetic", 200), *answered, ("edge", 300), ("edge", 50))
    assert (check.verdict, check.declined_probes) == ("pass", 3)
    assert "x is too large" in judged(("sample", 200), *answered).error.reason
    assert judged(("synthetic", 50), *answered).verdict == "fail"
    nothing_left = judged(("synthetic", 200), ("edge", 0), ("edge", 1))
    assert nothing_left.verdict == "inconclusive" and "declines" in nothing_left.outputs["y"].reason
