"""Rows for ops that make, pick or move items."""

import numpy as np
import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla

from tests.compiler.targets.conformance.rows import floats, integers, row, whole
from tests.models import normal

raw = tf.raw_ops

_MATRICES = floats(4, 6, free=(0, 1), sizes=(0, 1, 2, 3, 9))
_BATCHES = floats(4, 6)
_CUBES = floats(2, 4, 5, free=(0, 1, 2), sizes=(0, 1, 4))
_IMAGES = floats(2, 4, 6, 8)
_LENGTHS = [normal(2, length) for length in (9, *range(9))]
_WIDE = ("int32", "int64")


def _slices(seed):
    """Seeded bounds and steps, some of them beyond the ends of a short axis."""
    random = np.random.default_rng(seed)

    def bound():
        return None if random.random() < 0.35 else int(random.integers(-6, 7))

    picks = [slice(bound(), bound(), [1, 2, -1, -2, 3][random.integers(5)]) for _ in range(8)]
    return lambda x: [x[:, pick] for pick in picks]


def _bounds(x, begin, end):
    return [x[:, begin:end], x[:, begin:end:-1], x[:, begin::-2]]


def _ids(dtype):
    ids = ([3, 0, 3], [], [4], [-1, 1], [5, 2], [np.iinfo(dtype).max, 0], [1 + 2**32 * (dtype == "int64")])
    return [np.array(item, dtype) for item in ids]


def _moved(x):
    rows = tf.shape(x)[0]
    return [
        tf.concat([x, x], 1),
        tf.transpose(x),
        tf.tile(x, [1, 2]),
        tf.pad(x, [[0, 0], [1, 0]]),
        tf.gather(x, [2, 0], axis=1),
        tf.reverse(x, [1]),
        tf.stack([x, x]),
        tf.broadcast_to(x[:, :1], [rows, 2]),
        *tf.split(x, 3, 1),
    ]


def _sparse(x):
    return tf.sparse.from_dense(tf.nn.relu(x))


def _nested(x):
    inner = tf.RaggedTensor.from_value_rowids(x[:, None], tf.range(tf.size(x, tf.int64)) // 2 * 2, 64, validate=False)
    return tf.RaggedTensor.from_value_rowids(inner, np.arange(64) // 48 * 2, 3, validate=False).to_tensor()


def _ragged_counts(x):
    given = {"splits": _ragged(x).row_splits, "values": x, "size": tf.constant(6, x.dtype)}
    return [
        raw.RaggedBincount(**given, weights=tf.zeros([0]), binary_output=True),
        raw.RaggedBincount(**given, weights=tf.cast(x, tf.float32) / 4),
    ]


def _sparse_counts(x):
    sparse = tf.sparse.from_dense(x)
    given = {"indices": sparse.indices, "values": sparse.values, "dense_shape": sparse.dense_shape}
    return raw.SparseBincount(**given, size=tf.constant(6, x.dtype), weights=tf.zeros([0]))


def _ragged(x):
    return tf.RaggedTensor.from_row_lengths(x, [0, tf.size(x) // 2, tf.size(x) - tf.size(x) // 2], validate=False)


def _filled(x):
    filled, empty = tf.sparse.fill_empty_rows(_sparse(x), 7.0)
    return filled.indices, filled.values, empty


def _stitched(op):
    def build(x):
        parts = tf.cast(x[:, 0] > 0, tf.int32)
        places, rows = (tf.dynamic_partition(item, parts, 2) for item in (tf.range(tf.shape(x)[0]), x))
        return op(indices=places, data=[rows[0], -rows[1]])

    return build


_FINITE = [x for x in _BATCHES if np.isfinite(x).all()] + [-np.abs(normal(4, 6))]
_VECTORS = [normal(size) for size in (5, 0, 1, 2)]

ROWS = [
    *(row(f"StridedSlice/{seed}", _slices(seed), _LENGTHS) for seed in range(3)),
    row("StridedSlice/back", lambda x: [x[:, -3::-1], x[:, ::-1], x[:, :-5:-1], x[:, 2::-1]], _LENGTHS),
    row("StridedSlice/one item", lambda x: [x[-1], x[:, -2], x[..., None, 1], x[0, ::2]], _MATRICES),
    row(
        "StridedSlice/given bounds",
        _bounds,
        [(normal(2, 4), np.int32(begin), np.int32(end)) for begin in (1, -1, -6, 3, 7) for end in (3, 0, -1, -7, 9)],
    ),
    row("Slice", lambda x: [tf.slice(x, [0, 1], [-1, -1]), tf.slice(x, [0, 0], [tf.shape(x)[0] // 2, 1])], _MATRICES),
    *(row(f"Transpose/moving {dtype}", _moved, integers(dtype, 4, 3)) for dtype in (*_WIDE, "uint8")),
    row("Transpose/moving bool", _moved, [x > 0 for x in floats(4, 3)[:4]]),
    row("Transpose", lambda x: [tf.transpose(x, [2, 0, 1]), tf.transpose(x)], _CUBES),
    row("ConjugateTranspose", lambda x: raw.ConjugateTranspose(x=x, perm=[1, 0]), _MATRICES),
    row("Reshape", lambda x: [tf.reshape(x, [-1]), tf.reshape(x, [tf.shape(x)[1], tf.shape(x)[0], 1])], _MATRICES),
    row("Reshape/batch", lambda x: [tf.reshape(x, [-1, 2, 3]), tf.reshape(x, [tf.shape(x)[0], 3, 2])], _BATCHES),
    row("ExpandDims", lambda x: tf.expand_dims(x, -2), _MATRICES),
    row("Squeeze", lambda x: tf.squeeze(x, 1), floats(4, 1, 3)),
    row("Squeeze/every axis", lambda x: tf.shape(tf.squeeze(x)), floats(4, 1, 3)[:4]),
    row("ConcatV2", lambda x: [tf.concat([x, -x], 0), tf.concat([x, x[:, :0], x[:, :1]], -1)], _MATRICES),
    row("Concat", lambda x: raw.Concat(concat_dim=1, values=[x, -x]), _MATRICES),
    row("Pack", lambda x: tf.stack([x, -x], -1), _MATRICES),
    row("Unpack", lambda x: tf.unstack(x, axis=1), _BATCHES),
    row("Split", lambda x: tf.split(x, 3, -1), _BATCHES),
    row("SplitV", lambda x: tf.split(x, [1, -1, 0], 1), _MATRICES),
    row("Tile", lambda x: [tf.tile(x, [2, 3]), tf.tile(x, [1, tf.shape(x)[0]])], _MATRICES),
    row("Tile/flags", lambda x: tf.where(tf.tile(x[:, :1] > 0, [1, 6]), x, 0.0), _BATCHES),
    row("BroadcastTo", lambda x: tf.broadcast_to(x[:, :1], tf.shape(x)), _MATRICES),
    row("BroadcastArgs", lambda x: tf.broadcast_dynamic_shape(tf.shape(x), [1, 1, 1]), _MATRICES),
    row("Pad", lambda x: tf.pad(x, [[1, 0], [2, 3]]), _MATRICES),
    row("PadV2", lambda x: tf.pad(x, [[0, 0], [0, 9 - tf.shape(x)[1]]], constant_values=-np.inf), _MATRICES),
    row("MirrorPad", lambda x: [tf.pad(x, [[0, 0], [1, 2]], mode) for mode in ("REFLECT", "SYMMETRIC")], _MATRICES),
    row("ReverseV2", lambda x: [tf.reverse(x, [-1]), tf.reverse(x, [0, 1])], _MATRICES),
    row("Reverse", lambda x: raw.Reverse(tensor=x, dims=[False, True]), _MATRICES),
    row(
        "ReverseSequence",
        lambda x: tf.reverse_sequence(x, tf.range(tf.shape(x)[0]) % (tf.shape(x)[1] + 1), 1),
        _MATRICES,
    ),
    row("Roll", lambda x: [tf.roll(x, 4, 1), tf.roll(x, [-7, 1], [1, 0])], _MATRICES),
    *(row(f"GatherV2/{dtype}", lambda ids: tf.gather(normal(5, 3), ids), _ids(dtype)) for dtype in _WIDE),
    row("GatherV2/batched", lambda x: tf.gather(x, tf.zeros_like(x, tf.int32)[:, :2] + [2, 1], batch_dims=1), _BATCHES),
    row("Gather", lambda ids: raw.Gather(params=normal(5, 3), indices=ids), _ids("int32")),
    row("GatherNd", lambda ids: tf.gather_nd(normal(5, 5, 2), tf.stack([ids, ids], 1)), _ids("int64")),
    *(
        row(f"OneHot/{dtype}", lambda ids: [tf.one_hot(ids, 5), tf.one_hot(ids, 5, 3, -1, axis=0)], _ids(dtype))
        for dtype in _WIDE
    ),
    row("Shape", lambda x: [tf.shape(x), tf.shape(x, tf.int64)], _MATRICES),
    row("ShapeN", lambda x: tf.shape_n([x, x[1:]]), _MATRICES),
    row("Size", lambda x: tf.size(x), _MATRICES),
    row("Rank", lambda x: raw.Rank(input=tf.squeeze(x)), _MATRICES),
    row("Fill", lambda x: tf.fill(tf.shape(x), tf.reduce_sum(x[:1, :1])), _MATRICES),
    row("Empty", lambda x: raw.Empty(shape=tf.shape(x), dtype=tf.float32, init=True), _MATRICES),
    row(
        "Range",
        lambda *ends: tf.range(*ends),
        [tuple(map(np.int32, ends)) for ends in [(0, 5, 1), (3, 3, 1), (9, -2, -4), (0, 10, 3), (2**24, 2**24 + 7, 3)]],
    ),
    row(
        "Range/float32",
        lambda *ends: tf.range(*ends),
        [
            tuple(map(np.float32, ends))
            for ends in [(0, 5, 1), (0, 1, 0.1), (0, 0.3, 0.1), (1, 0, -0.2), (0, 2.1, 0.3), (0, 0.6, 0.2), (2, 2, 1)]
        ],
    ),
    row("LinSpace", lambda count: raw.LinSpace(start=-1.0, stop=2.0, num=count), list(map(np.int32, (5, 1, 2)))),
    row("InvertPermutation", tf.math.invert_permutation, [np.int32(order) for order in ([2, 0, 1], [], [0])]),
    row("UnravelIndex", lambda ids: tf.unravel_index(ids, [2, 3]), _ids("int32")),
    row("EnsureShape", lambda x: tf.ensure_shape(x, [None, 6]) * 2, _MATRICES),
    row("MatrixBandPart", lambda x: [tf.linalg.band_part(x, -1, 0), tf.linalg.band_part(x, 1, 1)], _CUBES),
    row("MatrixDiagV3", tf.linalg.diag, _MATRICES),
    row("MatrixDiag", lambda x: raw.MatrixDiag(diagonal=x), _MATRICES),
    row("MatrixDiagPartV3", tf.linalg.diag_part, _CUBES),
    row("MatrixDiagPart", lambda x: raw.MatrixDiagPart(input=x), _CUBES),
    row("MatrixSetDiagV3", lambda x: tf.linalg.set_diag(x, -tf.linalg.diag_part(x)), _CUBES),
    row(
        "XlaDynamicUpdateSlice",
        lambda x, start: xla.dynamic_update_slice(x, -x[:, :2], tf.stack([0, start])),
        [(normal(2, 5), np.int32(start)) for start in (1, 0, 9, -1)],
    ),
    row("SpaceToDepth", lambda x: tf.nn.space_to_depth(x, 2), _IMAGES),
    row("DepthToSpace", lambda x: tf.nn.depth_to_space(x, 2), _IMAGES),
    row("SpaceToBatchND", lambda x: tf.space_to_batch(x, [2, 3], [[1, 1], [0, 3]]), _IMAGES),
    row("BatchToSpaceND", lambda x: tf.batch_to_space(x, [2, 1], [[1, 0], [0, 2]]), floats(2, 4, 6, 3, sizes=(0, 4))),
    row("DynamicPartition", lambda x: tf.dynamic_partition(x, tf.cast(x[:, 0] > 0, tf.int32), 2), _BATCHES),
    row("DynamicStitch", _stitched(raw.DynamicStitch), _BATCHES),
    row("ParallelDynamicStitch", _stitched(raw.ParallelDynamicStitch), _BATCHES),
    row("SparseToDense", lambda x: tf.sparse.to_dense(_sparse(x), -1.0), _FINITE),
    row("SparseReshape", lambda x: tf.sparse.reshape(_sparse(x), [-1, 3]).indices, _FINITE),
    row("SparseFillEmptyRows", _filled, _FINITE),
    row("SparseTensorDenseMatMul", lambda x: tf.sparse.sparse_dense_matmul(_sparse(x), normal(6, 2)), _FINITE),
    row("SparseTensorDenseAdd", lambda x: tf.sparse.add(_sparse(x), x), _FINITE),
    row("RaggedTensorToTensor", lambda x: _ragged(x).to_tensor(-1.0), _VECTORS),
    row("RaggedTensorToTensor/cut and padded", lambda x: _ragged(x).to_tensor(shape=[4, 2]), _VECTORS),
    row("RaggedTensorToTensor/by row ids in two levels", _nested, _VECTORS),
    row("RaggedBincount", _ragged_counts, [whole(size, low=0, dtype="int64") for size in (9, 0, 1)]),
    row("SparseBincount", _sparse_counts, [whole(size, 4, low=0, dtype="int64") for size in (3, 0, 1)]),
    row("RaggedTensorToSparse", lambda x: _ragged(x).to_sparse().indices, _VECTORS),
    row("RaggedGather", lambda x: tf.gather(_ragged(x), [2, 0, 1]).values, _VECTORS),
    row("RaggedRange", lambda x: tf.ragged.range(x).values, [whole(size, low=0) for size in (3, 0, 1)]),
]
