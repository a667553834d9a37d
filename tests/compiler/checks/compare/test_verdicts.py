"""What passes, what fails, and what proves nothing."""

import numpy as np
import pytest
import tensorflow as tf

import coldchain
from tests.compiler.checks.graphs import compared, frozen
from tests.models import normal

KERNEL = normal(6, 5)
ROWS = [None, 6]


def y(function):
    return lambda x: {"y": function(x)}


def linear(factor=1.0):
    return y(lambda x: x @ KERNEL * factor)


@pytest.mark.parametrize("size", [1e-6, 1, 1e6])
def test_an_error_is_a_share_of_the_outputs_own_scale(size):
    assert compared(linear(size), linear(size * 1.00005), x=ROWS).verdict == "pass"
    output = compared(linear(size), linear(size * 1.0006), x=ROWS).outputs["y"]
    assert output.verdict == "fail"
    assert output.scaled_error == pytest.approx(6e-4, rel=0.01)
    assert (output.cosine, output.top1_agreement) == (pytest.approx(1), 1)


def test_the_reported_error_is_the_tolerance_that_passes():
    needed = compared(linear(), linear(1.01), x=ROWS).outputs["y"].scaled_error
    assert compared(linear(), linear(1.01), {"tolerance": f"y={needed * 1.001}"}, x=ROWS).verdict == "pass"
    assert compared(linear(), linear(1.01), {"tolerance": needed * 0.999}, x=ROWS).verdict == "fail"
    with pytest.raises(coldchain.UsageError, match=r"no such output. Did you mean 'y'"):
        compared(linear(), linear(), {"tolerance": "yy=0.1"}, x=ROWS)


@pytest.mark.parametrize("layout", [tf.identity, lambda rows: tf.stack([rows] * 3, -1)], ids=["last", "middle"])
def test_pixel_coordinates_do_not_hide_a_fault_in_scores(layout):
    def detector(fault):
        return y(lambda x: layout(tf.sigmoid(x @ KERNEL) * [4000, 4000, 4000, 4000, fault]))

    assert compared(detector(1), detector(1.002), x=ROWS).verdict == "fail"
    assert compared(detector(1), detector(1.00005), x=ROWS).verdict == "pass"


def test_rounding_that_a_steep_model_magnifies_is_no_fault():
    def steep(order):
        return y(lambda x: tf.sin(tf.gather(x, order, axis=1) @ (KERNEL[order] * 20)))

    check = compared(steep([0, 1, 2, 3, 4, 5]), steep([5, 3, 1, 4, 2, 0]), x=ROWS)
    assert check.verdict == "pass" and check.outputs["y"].max_abs_error > 2e-4


def test_half_precision_inside_sets_the_tolerance_but_half_precision_weights_do_not():
    def half(x):
        return {
            "computed": tf.cast(tf.cast(x, "float16") @ KERNEL.astype("float16"), "float32"),
            "stored": x @ tf.cast(KERNEL.astype("float16"), "float32"),
        }

    outputs = frozen(half, x=ROWS).checks.variants["graphdef"].outputs
    assert (outputs["computed"].tolerance, outputs["stored"].tolerance) == (1e-2, 2e-4)


@pytest.mark.parametrize(
    ("right", "other", "reason"),
    [
        (tf.abs, lambda x: tf.abs(x)[:, None], r"it is float32[1, 1, 6], not float32[1, 6]"),
        (tf.abs, lambda x: tf.cast(tf.abs(x), "float64"), "it is float64"),
        (tf.abs, lambda x: tf.reshape(tf.abs(x), [1, 6]), "it does not run on float32[2, 6]"),
        (tf.sqrt, lambda x: tf.sqrt(tf.abs(x)), "NaN or infinite in only one"),
        (lambda x: tf.where(x > 0, x, np.inf), lambda x: tf.where(x > 0, x, -np.inf), "NaN or infinite"),
        (lambda x: tf.argmax(x, 1), lambda x: tf.argmax(x + np.float32([0, 0, 0, 0, 0, 0.1]), 1), "values differ"),
        (lambda x: tf.as_string(x > 0), lambda x: tf.as_string(x > 0.1), "it has b'false', not b'true'"),
    ],
)
def test_what_must_be_equal(right, other, reason):
    output = compared(y(right), y(other), x=ROWS).outputs["y"]
    assert output.verdict == "fail" and reason in output.reason
    assert compared(y(right), y(right), x=ROWS).verdict == "pass"


@pytest.mark.parametrize(
    "decide",
    [
        lambda scores: tf.argmax(scores, 1),
        lambda scores: tf.gather(["cat", "dog", "eel"], tf.math.top_k(scores, 2).indices),
        lambda scores: tf.map_fn(tf.argmax, scores, fn_output_signature=tf.int64),
        lambda scores: scores[:, 1] > scores[:, 0],
    ],
    ids=["argmax", "labels", "in a loop", "threshold"],
)
def test_a_tie_may_be_broken_either_way(decide):
    np.savez("tied.npz", x=np.float32([[2.5, 2.5, 0.1], [1.5, 2.5, 0.1], [0.3, 0.2, 0.9]]))
    right, samples = y(decide), {"samples": "tied.npz"}
    output = compared(right, y(lambda x: decide(x * [1, 1.000001, 1])), samples, x=[None, 3]).outputs["y"]
    assert output.verdict == "pass" and output.ties >= 1
    assert compared(right, y(lambda x: decide(x * [2, 1, 1])), samples, x=[None, 3]).verdict == "fail"


def test_a_large_count_may_be_off_by_a_rounding_and_no_more():
    def cents(factor):
        return y(lambda x: tf.cast((tf.sigmoid(x) + 1.1) * factor, "int32"))

    assert compared(cents(1e5), cents(1.00001e5), x=ROWS).verdict != "fail"
    assert compared(cents(1e5), cents(1.01e5), x=ROWS).verdict == "fail"


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: x[:, :3] * 0 + [1, 2, 3], "the same output"),
        (lambda x: tf.nn.softmax(tf.tanh(x) @ KERNEL * 1e-6), "the same output"),
        (lambda x: tf.boolean_mask(x, x > 1e9), "an empty output"),
        (lambda x: tf.nn.dropout(x, 0.3), "disagrees with itself"),
        (lambda x: tf.random.categorical(x, 1), "disagrees with itself"),
        (lambda x: tf.sin(x @ KERNEL * 1e6), "rounding alone"),
    ],
)
def test_a_check_that_could_not_have_failed_is_inconclusive(function, reason, caplog):
    checks = frozen(y(function), x=ROWS).checks
    assert checks.verdict == "inconclusive"
    assert reason in checks.variants["graphdef"].outputs["y"].reason
    assert "inconclusive" in caplog.text


def test_a_model_that_is_random_at_some_rates_is_still_judged_at_the_others():
    def dropping(factor):
        return lambda x, keep: {"y": x * factor * tf.floor(keep + tf.random.uniform(tf.shape(x)))}

    assert compared(dropping(1), dropping(1), x=ROWS, keep=[]).verdict == "inconclusive"
    assert compared(dropping(1), dropping(1.01), x=ROWS, keep=None).verdict == "fail"
    assert frozen(dropping(1), {"pins": "keep=1"}, x=ROWS, keep=[]).checks.verdict == "pass"


BOXES = np.float32([[0, 0, 100, 100], [200, 0, 300, 100], [400, 400, 500, 600], [0, 0, 101, 100]])


def detector(order=(0, 1, 2), boxes=BOXES, classes=(1, 1, 2, 1), scores=(1, 1, 0.5, 1), suppress=False):
    def detect(x):
        level = tf.sigmoid(x[0] / 300)
        found = {"boxes": boxes + level * 50, "scores": level * scores, "classes": tf.constant(classes)}
        kept = tf.image.non_max_suppression(found["boxes"], found["scores"], 9) if suppress else list(order)
        return {name: tf.gather(value, kept) for name, value in (found | {"areas": level * [1, 2, 3, 1]}).items()}

    return detect


@pytest.mark.parametrize(
    ("changes", "output", "reason"),
    [
        ({"order": (1, 0, 2)}, None, ""),
        ({"order": (0, 2)}, "boxes", "2 detections and the source 3"),
        ({"order": (0, 0, 2)}, "boxes", "is moved"),
        ({"order": (0, 1, 2, 2)}, "boxes", "is extra"),
        ({"boxes": BOXES + np.float32([[0], [0], [1], [0]])}, "boxes", "is moved"),
        ({"classes": (1, 2, 2, 1)}, "classes", "is relabelled"),
        ({"scores": (1, 1, 0.505, 1)}, "scores", "is scored differently"),
    ],
)
def test_detections_are_a_set(changes, output, reason):
    check = compared(detector(), detector(**changes), x=[1])
    assert check.verdict == ("fail" if output else "pass")
    assert reason in check.outputs[output or "boxes"].reason


def test_either_of_two_overlapping_boxes_with_one_score_may_survive():
    check = compared(detector(suppress=True), detector(suppress=True, scores=(1, 1, 0.5, 1.000001)), x=[1])
    assert check.verdict == "pass" and check.outputs["boxes"].ties
    assert compared(detector(suppress=True), detector(suppress=True, boxes=BOXES + 1), x=[1]).verdict == "fail"
