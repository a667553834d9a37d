"""Each group of rewrites, on every target: the written file must give TensorFlow's values in its own runtime."""

import json
from functools import cache

import numpy as np
import onnx
import pytest
import tensorflow as tf

from coldchain import Refused, UsageError
from coldchain.compiler.checks.compare.foreign_contracts import contract_of
from tests.compiler.targets.converting import TARGETS, case, written
from tests.compiler.targets.op_groups import GROUPS, batches
from tests.models import normal

built = cache(lambda group: group())


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("group", GROUPS)
def test_the_target_gives_what_tensorflow_gives(group, target):
    before = built(group).graph.op_counts()
    written(built(group), target)
    assert built(group).graph.op_counts() == before


@pytest.mark.parametrize("target", ["onnx", "litert"])
def test_a_lone_file_tells_its_ends(target):
    doubled = case(lambda x: {"twice": x * 2}, *batches(2))
    ends = contract_of(target, written(doubled, target)[0])
    assert [(name, spec.describe()) for name, spec in (ends.inputs | ends.outputs).items()] == [
        ("x", "float32[?, 2]"),
        ("twice", "float32[?, 2]"),
    ]


def test_tfjs_says_that_it_narrows_and_refuses_what_does_not_fit():
    feed = {"x": np.int64([3])}
    file, notes = written(case(lambda x: x * 2, feed), "tfjs")
    assert "no int64" in notes[0]
    assert json.loads(file.read_bytes())["signature"]["inputs"]["x"]["dtype"] == "DT_INT32"
    with pytest.raises(Refused, match="does not fit in 32 bits"):
        written(case(lambda x: x + 2**40, feed), "tfjs")
    with pytest.raises(UsageError, match="nothing above 2147483647"):
        written(case(lambda x: x * 2, {"x": np.int64([2**33])}), "tfjs")


def test_onnx_keeps_float64_where_its_runtime_can():
    file, notes = written(case(lambda x: x * 3, {"x": np.float64([1 + 1e-12])}), "onnx")
    assert not notes
    assert [node.op_type for node in onnx.load(file).graph.node] == ["Mul"]


@pytest.mark.parametrize("target", TARGETS)
def test_a_refusal_names_the_op_and_its_layer(target):
    def build(text):
        with tf.name_scope("parse"):
            numbers = tf.io.decode_raw(text, tf.float32)
        return tf.reshape(numbers, [-1, 2]) @ normal(2, 3)

    with pytest.raises(Refused, match=r"(?s)DecodeRaw, in parse\n.*TensorFlow runs the whole model"):
        written(case(build, {"text": [normal(2).tobytes()]}), target)


def test_soft_suppression_is_refused_and_not_written_as_the_hard_kind():
    def build(x):
        found = x @ normal(5, 5)
        return tf.image.non_max_suppression_with_scores(found[:, :4], found[:, 4], 3, soft_nms_sigma=0.5)

    with pytest.raises(Refused, match=r"(?s)NonMaxSuppressionV5.*no soft suppression"):
        written(case(build, *batches(5)), "onnx")


def test_litert_with_tensorflow_ops_is_not_passed_unchecked():
    inverses = case(lambda x: tf.linalg.inv(x), *batches(4, 4))
    with pytest.raises(Refused, match="MatrixInverse"):
        written(inverses, "litert")
    with pytest.raises(UsageError, match="no Flex delegate"):
        written(inverses, "litert", litert_tf_ops=True)


def test_tfjs_refuses_a_tensor_that_no_browser_holds():
    def build(x):
        return tf.cond(x[0, 0] > 99, lambda: tf.reduce_max(tf.tile(x, [30000, 10000])), lambda: x[0, 0])

    with pytest.raises(Refused, match=r"2\.2 GiB"):
        written(case(build, {"x": normal(1, 2)}), "tfjs")


def test_litert_divides_64_bit_integers_exactly():
    random = np.random.default_rng(0)
    x, y = (random.integers(-(2**63) + 1, 2**63 - 1, 2000) >> random.integers(0, 63, 2000) | 1 for _ in range(2))
    written(case(lambda x, y: [x // y, x % y], {"x": x, "y": y}), "litert")


@pytest.mark.parametrize("target", ["litert", "openvino", "tfjs"])
def test_a_plain_spectrum_keeps_the_runtimes_own_transform(target):
    file, _ = written(case(lambda x: tf.abs(tf.signal.rfft(x / 99)), *batches(1024)), target)
    assert sum(path.stat().st_size for path in file.parent.iterdir()) < 100_000  # its matrices would take 4 MB
