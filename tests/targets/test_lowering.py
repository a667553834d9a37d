"""Each group of rewrites, on every target: the written file must give TensorFlow's values in its own runtime."""

import json
from functools import cache

import numpy as np
import onnx
import pytest
import tensorflow as tf

from coldchain import Refused, UsageError
from coldchain.targets import litert
from coldchain.targets import onnx as onnx_target
from tests.models import normal
from tests.saving import v1
from tests.targets.converting import TARGETS, case, written

pytestmark = pytest.mark.usefixtures("worker")
raw = tf.raw_ops


def batches(*shape):
    return [{"x": normal(rows, *shape, seed=rows)} for rows in (1, 3)]


def arithmetic():
    def build(x):
        unit, some_zero = tf.tanh(x) / 2, tf.nn.relu(x)
        return [
            *(op(x) for op in (tf.math.erf, tf.math.erfc, tf.nn.gelu, tf.nn.softsign, tf.math.expm1, tf.math.rint)),
            *(op(unit) for op in (tf.tan, tf.asin, tf.acos, tf.atan, tf.sinh, tf.cosh, tf.asinh, tf.atanh)),
            *(op(some_zero, some_zero) for op in (tf.math.divide_no_nan, tf.math.xlogy, tf.math.xdivy)),
            tf.math.log1p(some_zero),
            tf.math.is_inf(1 / some_zero),
            tf.quantization.fake_quant_with_min_max_args(x, -1, 2),
            tf.cast(tf.tanh(tf.cast(x, tf.float64)), tf.float32),
            tf.cast(x, tf.float16) * 2,
        ]

    return case(build, *batches(6))


def integers():
    def build(x):
        wrapped = tf.cast(tf.abs(x), tf.uint8) * 40
        large = x + 2**27  # float32 cannot tell these apart
        exact = [large < 2**27 + 1, large >= 2**27, tf.abs(large), wrapped > 99]
        return [
            *exact,
            x // 4,
            x % -4,
            tf.reduce_mean(x, 1),
            tf.one_hot(x, 5),
            wrapped,
            tf.cast(x, tf.int64) + 1,
            x / 2,
        ]

    return case(build, {"x": np.int32([[-9, -4, 7]])}, {"x": np.int32([[-1, 0, 9], [8, 4, -5]])})


def indexing():
    def build(x):
        columns, segments = tf.transpose(x), [0, 0, 1, 3, 3, 3]
        return [
            tf.scatter_nd([[0], [2], [0], [1], [4], [1]], x[0], [5]),
            tf.math.segment_mean(columns, segments),
            tf.sparse.segment_sqrt_n(columns, [0, 2, 5], [0, 0, 2]),
            tf.sparse.sparse_dense_matmul(tf.sparse.from_dense(tf.nn.relu(x + 1)), normal(6, 2)),
            tf.nn.embedding_lookup([normal(3, 2), normal(3, 2, seed=1)], tf.argsort(x)),
            raw.Bucketize(input=x, boundaries=[-1, 0, 0.5]),
            tf.searchsorted(tf.sort(x), x, "right"),
            tf.roll(x, 2, 1),
            tf.reverse(x, [0, 1]),
            tf.reverse_sequence(x, tf.range(tf.shape(x)[0]) + 2, 1),
            tf.linalg.band_part(tf.linalg.diag(x) + x[:, None], -1, 0),
            tf.einsum("bi,ijk->bkj", x, normal(6, 2, 3)),
        ]

    return case(build, *batches(6))


def images():
    def build(x):
        first = tf.nn.max_pool2d(tf.transpose(x, [0, 3, 1, 2]), 2, 2, "VALID", "NCHW")
        return [
            first,
            tf.nn.conv2d(x, normal(3, 3, 2, 6), 1, "SAME"),
            tf.image.extract_patches(x, [1, 3, 3, 1], [1, 2, 2, 1], [1] * 4, "SAME"),
            tf.image.resize(x, [9, 5], "bicubic"),
            tf.nn.space_to_depth(x, 2),
            tf.nn.lrn(x, 1, 1.0, 0.5, 0.75),
            tf.nn.avg_pool3d(x[..., None], 2, 2, "VALID"),
            v1.nn.fused_batch_norm(x, normal(4), normal(4, seed=1), is_training=True)[0],
        ]

    return case(build, *batches(6, 8, 4))


def any_image_size():
    def build(x):
        return tf.nn.conv2d(x, normal(3, 2, 4, 2), 1, "SAME", dilations=2)

    return case(build, {"x": normal(1, 6, 8, 4)}, {"x": normal(2, 7, 5, 4)})


def _flow(x):
    return [
        tf.cond(tf.reduce_sum(x) > 0, lambda: x * 2, lambda: x - 1),
        tf.cond(tf.shape(x)[0] > 1, lambda: tf.constant(2.0), lambda: tf.constant(3.0)) * x,
        tf.switch_case(tf.shape(x)[0], [lambda: x, lambda: x * 2, lambda: -x]),
        tf.while_loop(lambda v: tf.reduce_sum(v * v) < 99, lambda v: [v * 1.5], [x]),
        tf.while_loop(lambda v: True, lambda v: [v / 2], [x], maximum_iterations=tf.shape(x)[0]),
        tf.scan(lambda total, row: total / 2 + row, x),
        tf.scan(lambda total, column: total / 2 + column, tf.transpose(x)),
        tf.map_fn(lambda row: tf.map_fn(lambda item: tf.cond(item > 0, lambda: item * 2, lambda: -item), row), x),
    ]


def tf2_flow():
    return case(_flow, *batches(3))


def tf1_flow():
    return case(_flow, *batches(3), functional=False)


def keypoints():
    """As in DELF: a TF1 loop over scales convolves the image and keeps what passes a threshold, if anything."""

    def build(image, scales, most, threshold):
        def step(index, found):
            size = tf.cast(tf.cast(tf.shape(image)[:2], tf.float32) * scales[index], tf.int32)
            scores = tf.nn.conv2d(v1.image.resize_bilinear(image[None], size), normal(2, 2, 3, 1), 1, "SAME")
            scores = tf.reshape(scores, [-1])
            return index + 1, tf.concat([found, tf.gather(scores, tf.where(scores > threshold)[:, 0])], 0)

        shapes = (tf.TensorShape([]), tf.TensorShape([None]))
        _, found = v1.while_loop(lambda index, _: index < tf.size(scales), step, (0, tf.zeros([0])), shapes)
        return tf.math.top_k(found, tf.minimum(most, tf.size(found))).values

    feeds = [
        {
            "image": normal(size, size + 1, 3),
            "scales": np.float32(scales),
            "most": np.int32(5),
            "threshold": np.float32(least),
        }
        for size, scales, least in [(6, [0.5, 1], 0), (8, [1], 99)]
    ]
    return case(build, *feeds, functional=False)


def suppression():
    def build(boxes, scores):
        classes = tf.stack([scores, scores * 0.77], 1)[None]
        return [
            tf.gather(boxes, tf.image.non_max_suppression(boxes, scores, 10, 0.4, 0.3)),
            *raw.NonMaxSuppressionV4(
                boxes=boxes,
                scores=scores,
                max_output_size=9,
                iou_threshold=0.4,
                score_threshold=0.3,
                pad_to_max_output_size=True,
            ),
            *tf.image.combined_non_max_suppression(boxes[None, :, None], classes, 4, 6, 0.4, 0.3),
        ]

    def feed(count, best):
        random = np.random.default_rng(count)
        centres, sizes = random.uniform(0, 1, (count, 2)), random.uniform(0.1, 0.5, (count, 2))
        boxes = np.float32(np.hstack([centres - sizes, centres + sizes]))
        boxes[::3, 2] = boxes[::3, 0]  # no area, as after clipping to the image
        return {"boxes": boxes, "scores": np.float32(random.uniform(0, best, count))}

    return case(build, feed(20, 1), feed(7, 1), feed(5, 0.1))


def odd_ends():
    def build(x, unused):
        doubled = x * 2
        return {"same": x, "b/twice": doubled, "a again": doubled, "fixed": tf.constant([1.0, 2.0])}

    return case(build, *(feed | {"unused": np.int32([1])} for feed in batches(2)))


built = cache(lambda group: group())
GROUPS = [arithmetic, integers, indexing, images, any_image_size, tf2_flow, tf1_flow, keypoints, suppression, odd_ends]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("group", GROUPS)
def test_the_target_gives_what_tensorflow_gives(group, target):
    before = built(group).graph.op_counts()
    written(built(group), target)
    assert built(group).graph.op_counts() == before


@pytest.mark.parametrize("module", [onnx_target, litert])
def test_a_lone_file_tells_its_ends(module):
    doubled = case(lambda x: {"twice": x * 2}, *batches(2))
    ends = module.ends_of(written(doubled, module.__name__.rpartition(".")[2])[0])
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
    with pytest.raises(ValueError, match="does not fit"):
        written(case(lambda x: x * 2, {"x": np.int64([2**33])}), "tfjs")


def test_onnx_keeps_float64_where_its_runtime_can():
    file, notes = written(case(lambda x: x * 3, {"x": np.float64([1 + 1e-12])}), "onnx")
    assert not notes
    assert [node.op_type for node in onnx.load(file).graph.node] == ["Mul"]


@pytest.mark.parametrize("target", TARGETS)
def test_a_refusal_names_the_op_its_layer_and_where_to_cut(target):
    def build(text):
        with tf.name_scope("parse"):
            numbers = tf.io.decode_raw(text, tf.float32)
        return tf.reshape(numbers, [-1, 2]) @ normal(2, 3)

    with pytest.raises(Refused, match=r"(?s)DecodeRaw, in parse\n.*preprocessing.*--input features=parse/DecodeRaw:0"):
        written(case(build, {"text": [normal(2).tobytes()]}), target)


def test_soft_suppression_is_refused_and_not_written_as_the_hard_kind():
    def build(x):
        found = x @ normal(5, 5)
        return tf.image.non_max_suppression_with_scores(found[:, :4], found[:, 4], 3, soft_nms_sigma=0.5)

    with pytest.raises(Refused, match=r"(?s)NonMaxSuppressionV5.*postprocessing"):
        written(case(build, *batches(5)), "onnx")


def test_litert_with_tensorflow_ops_is_not_passed_unchecked():
    products = case(lambda x: tf.math.cumprod(x, 1), *batches(4))
    with pytest.raises(Refused, match="Cumprod"):
        written(products, "litert")
    with pytest.raises(UsageError, match="no Flex delegate"):
        written(products, "litert", litert_tf_ops=True)


def test_tfjs_refuses_a_tensor_that_no_browser_holds():
    def build(x):
        return tf.cond(x[0, 0] > 99, lambda: tf.reduce_max(tf.tile(x, [30000, 10000])), lambda: x[0, 0])

    with pytest.raises(Refused, match=r"2\.2 GiB"):
        written(case(build, {"x": normal(1, 2)}), "tfjs")
