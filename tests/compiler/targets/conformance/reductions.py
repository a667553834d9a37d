"""Rows for ops that sum, rank or count."""

import keras
import numpy as np
import tensorflow as tf

from tests.compiler.targets.conformance.rows import INF, cycled, floats, integers, row, whole
from tests.models import normal

raw = tf.raw_ops

_ROWS = floats(3, 19, free=(0, 1))
_FULL_ROWS = floats(3, 19)
_MASKED = np.where(np.arange(19) % 3, normal(3, 19), -INF).astype("float32")
_WIDE = ("int32", "int64")
_REDUCERS = {
    "Sum": tf.reduce_sum,
    "Mean": tf.reduce_mean,
    "Prod": tf.reduce_prod,
    "Max": tf.reduce_max,
    "Min": tf.reduce_min,
}
_FLAGS = [
    normal(3, 5) > 0,
    *(np.full(shape, value) for shape in [(3, 5), (0, 5), (3, 0), (1, 1)] for value in (True, False)),
]


def _each_axis(reduce):
    return lambda x: [reduce(x, 1), reduce(x, 0, keepdims=True), reduce(x)]


def _segmented(*sorted_ids):
    """Data, and the segment of each of its rows."""
    ordinary = [(x, np.int32([0, 0, 1, 3, 3])) for x in floats(5, 3, free=())]
    return ordinary + [(normal(len(ids), 3), np.int32(ids)) for ids in ([], [0], [2, 2], *sorted_ids)]


def _sparse_segments(name, **more):
    def build(x, segments):
        places = tf.range(tf.size(segments))[::-1]
        return getattr(raw, name)(data=x, indices=places, segment_ids=segments, **more)

    return row(name, build, _segmented())


def _scatters(name):
    def build(x, places, values):
        return getattr(raw, name)(tensor=x, indices=places, updates=values)

    repeated = [] if name.endswith("Update") else [[1, 1, 4, 1]]
    calls = [(x, np.int32([[3], [0]]), x[:2] * 2) for x in floats(5, 3, free=())]
    return row(
        name,
        build,
        calls + [(normal(5, 3), np.int32(ids).reshape(-1, 1), normal(len(ids), 3, seed=1)) for ids in ([], *repeated)],
    )


def _searches(side):
    edges = np.float32([[-1, 0, 0, 1]])
    return lambda x: tf.searchsorted(tf.tile(edges, [tf.shape(x)[0], 1]), x, side)


def _counted(dtype):
    return [
        whole(3, 7, low=0, high=6, dtype=dtype),
        *(whole(*shape, low=0, dtype=dtype) for shape in [(0, 7), (2, 0), (1, 1), (5, 9)]),
    ]


def _soft_labels(x):
    return raw.SoftmaxCrossEntropyWithLogits(features=x, labels=tf.ones_like(x) / 19)


ROWS = [
    *(row(name, _each_axis(reduce), _ROWS) for name, reduce in _REDUCERS.items()),
    *(
        row(f"{name}/{dtype}", _each_axis(reduce), [*integers(dtype, 3, 5), whole(3, 0, dtype=dtype)])
        for name, reduce in _REDUCERS.items()
        for dtype in _WIDE
    ),
    row("Sum/no axis", lambda x: tf.reduce_sum(x, []) * 2, _ROWS),
    row("Mean/image", lambda x: tf.reduce_mean(x, [1, 2]), floats(2, 3, 5, 4, free=(0, 1))),
    row("Max/log-sum-exp", lambda x: tf.reduce_logsumexp(x, 1), [*_ROWS, _MASKED]),
    row("All", _each_axis(tf.reduce_all), _FLAGS),
    row("Any", _each_axis(tf.reduce_any), _FLAGS),
    row("EuclideanNorm", _each_axis(tf.math.reduce_euclidean_norm), _ROWS),
    row("L2Loss", tf.nn.l2_loss, _ROWS),
    row("Rsqrt/unit length", lambda x: tf.math.l2_normalize(x, -1), [*_FULL_ROWS, normal(3, 19) * 1e-5]),
    row(
        "Rsqrt/unit length, capped",
        lambda x: x * tf.minimum(tf.math.rsqrt(tf.reduce_sum(tf.square(x), -1, True)), 1e7),
        [*_FULL_ROWS, normal(3, 19) * 1e-9],
    ),
    row("Rsqrt/unit length, bare", lambda x: x * tf.math.rsqrt(tf.reduce_sum(tf.square(x), -1, True)), _FULL_ROWS),
    row("Rsqrt/UnitNormalization", keras.layers.UnitNormalization(), floats(3, 19, free=())),
    row(
        "Sqrt/unit length",
        lambda x: [
            x / tf.norm(x, axis=-1, keepdims=True),
            x / tf.sqrt(tf.maximum(tf.reduce_sum(x * x, -1, True), 1e-4)),
        ],
        _FULL_ROWS,
    ),
    *(
        row(name, lambda x, find=find: [find(x, 1), find(x, 0, tf.int32)], _ROWS)
        for name, find in (("ArgMax", tf.argmax), ("ArgMin", tf.argmin))
    ),
    *(row(f"ArgMax/{dtype}", lambda x: [tf.argmax(x, 1), tf.argmin(x, 1)], integers(dtype, 3, 19)) for dtype in _WIDE),
    row("ArgMax/bool", lambda x: tf.argmax(x, 1), _FLAGS),
    row("TopKV2", lambda x: tf.math.top_k(x, 3), [*_ROWS, np.round(normal(2, 300))]),
    row("TopKV2/all", lambda x: [tf.argsort(x, stable=True), tf.sort(x, 0)], [*_ROWS, np.round(normal(2, 300))]),
    *(row(f"TopKV2/{dtype}", lambda x: tf.math.top_k(x, 3), integers(dtype, 3, 19)) for dtype in _WIDE),
    row("Cumsum", lambda x: [tf.cumsum(x, 1), tf.cumsum(x, -2, True, True)], _ROWS),
    *(row(f"Cumsum/{dtype}", lambda x: tf.cumsum(x, 1), integers(dtype, 3, 5)) for dtype in _WIDE),
    row("Cumprod", lambda x: [tf.math.cumprod(x, 1), tf.math.cumprod(x, -1, True, True)], floats(3, 7)),
    row("Softmax", tf.nn.softmax, [*_ROWS, _MASKED]),
    row(
        "Log/of a softmax", lambda x: tf.math.log(tf.nn.softmax(x)), [normal(3, 19) * size for size in (1, 12, 40, 200)]
    ),
    row("LogSoftmax", tf.nn.log_softmax, [*_ROWS, _MASKED]),
    row("SoftmaxCrossEntropyWithLogits", _soft_labels, _FULL_ROWS, floor=1e-7),
    row(
        "SparseSoftmaxCrossEntropyWithLogits",
        lambda x: raw.SparseSoftmaxCrossEntropyWithLogits(features=x, labels=tf.range(tf.shape(x)[0])),
        _FULL_ROWS,
    ),
    *(
        row(
            f"Segment{kind}",
            lambda x, ids, kind=kind: getattr(raw, f"Segment{kind}")(data=x, segment_ids=ids),
            _segmented(),
        )
        for kind in _REDUCERS
    ),
    *(
        row(
            f"UnsortedSegment{kind}",
            lambda x, ids, kind=kind: getattr(raw, f"UnsortedSegment{kind}")(data=x, segment_ids=ids, num_segments=5),
            _segmented([3, -1, 0, 3]),
        )
        for kind in ("Sum", "Prod", "Max", "Min")
    ),
    row(
        "UnsortedSegmentSum/int64",
        lambda x: tf.math.unsorted_segment_sum(x, tf.range(tf.shape(x)[0]) % 2, 3),
        integers("int64", 5, 2),
    ),
    *(_sparse_segments(f"SparseSegment{kind}") for kind in ("Sum", "Mean", "SqrtN")),
    *(_sparse_segments(f"SparseSegment{kind}WithNumSegments", num_segments=6) for kind in ("Sum", "Mean", "SqrtN")),
    *(_scatters(f"TensorScatter{kind}") for kind in ("Update", "Add", "Sub", "Max", "Min")),
    row("ScatterNd", lambda x, ids: tf.scatter_nd(ids[:, None], x, [5, 3]), _segmented()),
    row("LowerBound", _searches("left"), _ROWS),
    row("UpperBound", _searches("right"), _ROWS),
    row("Bincount", lambda x: raw.Bincount(arr=tf.reshape(x, [-1]), size=6, weights=tf.zeros([0])), _counted("int32")),
    *(
        row(
            f"DenseBincount/{dtype}",
            lambda x: [
                raw.DenseBincount(input=x, size=tf.constant(6, x.dtype), weights=tf.zeros([0]), binary_output=binary)
                for binary in (False, True)
            ],
            [*_counted(dtype), cycled([2**31 - 1 if dtype == "int32" else 2**32 + 1, 1], 2, 3, dtype=dtype)],
        )
        for dtype in _WIDE
    ),
    row("Unique", tf.unique, integers("int32", 19)),
    row("Unique/int64", tf.unique, integers("int64", 19)),
    row("Unique/float32", tf.unique, floats(19)),
    row("UniqueV2", lambda x: raw.UniqueV2(x=x, axis=[0]), integers("int32", 19)),
    row("UniqueWithCounts", tf.unique_with_counts, integers("int32", 19)),
    row("ListDiff", lambda x: raw.ListDiff(x=x, y=[1, 2**24]), integers("int32", 19)),
    row("Where", lambda x: tf.where(x), _FLAGS),
    row("Where/float32", lambda x: tf.where(x), _ROWS),
    row("Where/mask", lambda x: tf.boolean_mask(x, x[:, 0] > 0) * 2, _FULL_ROWS),
]
