"""Small graphs, each with a group of the ops that some target needs rewritten."""

import numpy as np
import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla

from tests.compiler.targets.converting import case
from tests.models import normal
from tests.saving import v1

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
            tf.math.unsorted_segment_sum(columns, tf.argsort(x[0]) - 2, 4),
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
        like_ops = {"floor": tf.floor(x), "sum": tf.reduce_sum(x, 1), "Sum": x + 1, "X": -x}
        return {"same": x, "b/twice": doubled, "a again": doubled, "fixed": tf.constant([1.0, 2.0]), **like_ops}

    return case(build, *(feed | {"unused": np.int32([1])} for feed in batches(2)))


def scores():
    def build(x):
        counted, steep = tf.argsort(x) // 2, x * 100
        quantized, weights = tf.cast(tf.tile(x, [1, 200]) * 9, tf.int8), np.int8(normal(1200, 3) * 30)
        return [
            tf.nn.softplus(steep),
            tf.cumsum(x, -1),
            tf.cumsum(x[:, None], -3),
            tf.math.cumprod(x, -1),
            tf.math.cumprod(x, 1, exclusive=True, reverse=True),
            tf.nn.softmax_cross_entropy_with_logits(tf.nn.softmax(x), steep),
            tf.nn.sparse_softmax_cross_entropy_with_logits(tf.argmin(x, 1), steep),
            tf.math.bincount(counted, minlength=2, maxlength=2, axis=-1),
            tf.math.bincount(counted, minlength=5, maxlength=5, axis=-1, binary_output=True),
            tf.math.bincount(counted[0], x[0], minlength=4, maxlength=4, dtype=tf.float32, axis=-1),
            tf.matmul(quantized[:, None], weights, output_type=tf.int32),
            tf.argmax(x, 1) // 2,
            (tf.argmax(x, 1) - 9) % 4,
        ]

    return case(build, *batches(6))


def matrices():
    def build(x):
        causal = tf.linalg.band_part(tf.ones(tf.shape(x)[1:], tf.bool), -1, 0)
        starts = tf.stack([0, tf.argmax(x[0, :, 0], output_type=tf.int32), 99])
        return [
            tf.where(causal[None, None, :, :], x[:, None], 0.0),
            tf.linalg.diag_part(x),
            tf.linalg.set_diag(x, -tf.linalg.diag_part(x)),
            xla.dynamic_update_slice(x, -x[:, :1, :2], starts),
            *tf.shape_n([x, x[0]]),
            tf.nn.log_softmax(x, 1),
            tf.matmul(tf.stack([x, -x, x * x], 1), x[:, None], transpose_b=True),
            tf.gather(x, tf.argsort(x), axis=-1, batch_dims=-1),
            tf.broadcast_dynamic_shape(tf.shape(x[:, :1]), tf.shape(x[0])),
            *tf.split(x, [1, -1, 1], -2),
        ]

    return case(build, {"x": normal(1, 3, 5)}, {"x": normal(2, 6, 4)})


def slices():
    """Seeded indices that mix ranges, steps, single items, new axes and an ellipsis."""
    random = np.random.default_rng(0)

    def bound():
        return None if random.random() < 0.45 else int(random.integers(-7, 8))

    def item():
        step = [None, None, 2, -1, -2, 3][random.integers(6)]
        return int(random.integers(-2, 2)) if random.random() < 0.25 else slice(bound(), bound(), step)

    def index():
        items = [item() for _ in range(random.integers(1, 4))]
        for extra in (..., None, None):
            if random.random() < 0.3:
                items.insert(random.integers(len(items) + 1), extra)
        return tuple(items)

    feeds = [{"x": normal(3, 5, 6)}, {"x": normal(4, 5, 3)}]
    indices = [found for found in (index() for _ in range(100)) if all(feed["x"][found].size for feed in feeds)]
    return case(lambda x: [x[found] for found in indices], *feeds)


def windows():
    def build(x):
        batch, height, width = (tf.shape(x)[axis] for axis in range(3))
        uneven = [[0, 0], [1, 2], [0, 1], [0, 0]]
        up, up_3d = tf.nn.conv2d_transpose, tf.nn.conv3d_transpose
        return [
            tf.nn.conv2d(x, normal(3, 3, 4, 2), 2, uneven),
            tf.nn.depthwise_conv2d(x, normal(3, 3, 4, 2), [1] * 4, uneven),
            tf.nn.max_pool2d(x - 9, 3, 2, uneven),
            tf.nn.max_pool2d(x, 1, 2, "SAME"),
            up(x, normal(2, 3, 2, 4), [batch, height * 3, width * 2 + 1, 2], [3, 2], "VALID"),
            up(x, normal(1, 4, 2, 4), [batch, height * 2 - 1, width * 2, 2], 2, "SAME"),
            up(x, normal(3, 2, 2, 4), [batch, height, width, 2], 1, "SAME", dilations=2),
            up_3d(x[:, None], normal(2, 3, 3, 2, 4), [batch, 2, height * 2, width * 2, 2], 2, "SAME"),
        ]

    return case(build, {"x": normal(1, 6, 8, 4)}, {"x": normal(2, 7, 5, 4)})


def pixels():
    def build(x):
        unit = tf.cast(x, tf.float32) / 255
        return [
            tf.image.resize(x, [9, 5]),
            tf.image.resize(x, [9, 5], "nearest"),
            tf.pad(x, [[0, 0], [1, 1], [0, 2], [0, 0]]),
            tf.image.resize(unit, [4, 3], antialias=True),
            tf.image.resize(unit, [9, 5], "lanczos3"),
            tf.image.resize(unit, [4, 3], "area"),
            tf.image.adjust_contrast(unit, 1.5),
        ]

    random = np.random.default_rng(0)
    return case(build, *({"x": random.integers(0, 256, (rows, 6, 8, 3), np.uint8)} for rows in (1, 2)))


def spectra():
    def build(x):
        frames = tf.signal.stft(x, 12, 6, 12)
        turned = frames * tf.complex(normal(7), normal(7, seed=1)) / tf.exp(tf.complex(0.1, x[:, :7])[:, None])
        plane = tf.cast(tf.reshape(x, [-1, 4, 6]), tf.complex64)
        return [
            tf.signal.mfccs_from_log_mel_spectrograms(tf.abs(frames)),
            tf.signal.irfft(tf.math.conj(turned)),
            tf.math.real(tf.signal.fft2d(plane)),
            tf.math.imag(tf.signal.ifft(plane + 1j)),
        ]

    return case(build, *batches(24))


GROUPS = [
    *(arithmetic, integers, indexing, scores, matrices, slices, spectra),
    *(images, any_image_size, windows, pixels),
    *(tf2_flow, tf1_flow, keypoints, suppression, odd_ends),
]
