"""Rows for loops, branches, lists and text."""

import keras
import numpy as np
import tensorflow as tf

from coldchain.runtimes.arrays import as_array
from tests.compiler.targets.conformance.rows import floats, integers, row, whole
from tests.models import normal

raw = tf.raw_ops

_BATCHES = floats(3, 4)
_UNTIDY = (
    ["été  à", " É ", "a\tb"],
    ["Dogs", "Do", "..A, b\\[Z]!", ",", " \n"],
    ["<br /><br />x,,y,", "a\vb\fc\rd\xa0e"],
)
_TEXTS = [as_array(np.array(words, str)) for words in (["a cat", "Dog", "x"], [], [""], *_UNTIDY)]


def _grown(x):
    items = tf.TensorArray(tf.float32, 0, dynamic_size=True, element_shape=[4])
    return tf.while_loop(
        lambda i, _: i < tf.shape(x)[0], lambda i, items: (i + 1, items.write(i, x[i] * 2)), (0, items)
    )[1].stack()


def _hashed(x):
    return tf.while_loop(
        lambda i, _: i < tf.size(x), lambda i, total: (i + 1, (total * 31 + x[i]) % 1000003), (0, tf.zeros([], x.dtype))
    )[1]


def _ids(dtype):
    """Both signs of every length, and the ends of the type."""
    limits, calls = np.iinfo(dtype), [[7, -42, 0, 9, -10, 100, 2024], []]
    calls += [[sign * (10**power * 3 // 7 + 10 ** (power - 1)) for sign in (1, -1)] for power in range(1, 19)]
    calls += [[limits.min, limits.max], [10**9 - 1, -(10**9)]]
    return [np.array(call, dtype) for call in calls if all(limits.min <= item <= limits.max for item in call)]


def _crossed(x):
    columns = [tf.sparse.from_dense(tf.maximum(x, 0)), tf.sparse.from_dense(x % 3), x[:, :2]]
    crossed = tf.sparse.cross_hashed(columns, 1009, 77)
    return crossed.indices, crossed.values, crossed.dense_shape


def _ngrams(x):
    rows = tf.RaggedTensor.from_row_lengths(tf.concat([x, x], 0), [0, tf.size(x), tf.size(x)], validate=False)
    grams = tf.strings.ngrams(rows, [1, 3, 2], "+")
    return grams.values, grams.row_splits


def _words(split):
    return lambda x: split(x)[:2]


ROWS = [
    row(
        "StatelessIf",
        lambda x: tf.cond(tf.reduce_sum(x) >= 0, lambda: tf.nn.relu(x), lambda: tf.math.log(x) @ normal(4, 4)),
        _BATCHES,
    ),
    row(
        "StatelessCase",
        lambda x, pick: tf.switch_case(pick, [lambda: x, lambda: x * 2, lambda: -x]),
        [(normal(3), np.int32(pick)) for pick in (1, 0, 2, 3, -1, 2**24 + 1)],
    ),
    row(
        "StatelessWhile",
        lambda x: tf.while_loop(lambda v: tf.reduce_max(v) > 1, lambda v: [v / 3], [x], maximum_iterations=20),
        _BATCHES,
    ),
    *(row(f"StatelessWhile/hash of {dtype}", _hashed, integers(dtype, 9)) for dtype in ("int32", "int64")),
    row("TensorListStack/scan", lambda x: tf.scan(lambda total, item: total / 2 + item, x, tf.zeros([4])), _BATCHES),
    row(
        "TensorListStack/map",
        lambda x: tf.map_fn(lambda item: tf.sqrt(item + 3) @ normal(4, 2), x[:, None]),
        _BATCHES,
        any_empty=True,
    ),
    row("TensorListSetItem/growing", _grown, _BATCHES),
    row("Equal/text", lambda x: [tf.equal(x, "Dog"), tf.not_equal(x, "")], _TEXTS),
    row("GatherV2/text", lambda ids: tf.gather(["a", "", "été"], ids), [np.int32(ids) for ids in ([2, 0, 1], [])]),
    row("ConcatV2/text", lambda x: tf.concat([x, x[:1]], 0), _TEXTS),
    row(
        "Tile/text",
        lambda x: tf.tile([["a class whose name is long", "b"]], [tf.size(x), 1]),
        [normal(size) for size in (3, 0, 1)],
    ),
    row("AsString", tf.strings.as_string, integers("int32", 5)),
    row(
        "StringToNumber",
        tf.strings.to_number,
        [as_array(np.array(words, str)) for words in (["1.5", "-2"], [], ["1e3", " 4", "nan"])],
    ),
    row("AsString/of a class", lambda x: tf.strings.as_string(tf.argmax(x, 1)[:, None]), _BATCHES),
    *(
        row(f"StringToHashBucketFast/of {dtype}", keras.layers.Hashing(1009), _ids(dtype))
        for dtype in ("int32", "int64")
    ),
    row("SparseCross", lambda x: keras.layers.HashedCrossing(1009)((x, x // 3)), _ids("int64")),
    row(
        "SparseCross/of sparse and wide columns", _crossed, [whole(size, 3, dtype="int64") * 1777 for size in (5, 0, 1)]
    ),
    row("Add/text", lambda x: [x + x[::-1], x + "!"], _TEXTS),
    row(
        "StaticRegexReplace/punctuation",
        lambda x: [tf.strings.regex_replace(x, *change) for change in [(r"[!,.\[\\\]a-c]", ""), ("<br />", " ")]],
        _TEXTS,
    ),
    row("StringSplitV2/at a separator", lambda x: list(raw.StringSplitV2(input=x, sep=",")), _TEXTS),
    row("StringNGrams/of rows", _ngrams, _TEXTS),
    row("StringJoin", lambda x: tf.strings.join([x, x], "-"), _TEXTS),
    row("StringLower", tf.strings.lower, _TEXTS),
    row("StringUpper", tf.strings.upper, _TEXTS),
    row("StringToHashBucketFast", lambda x: tf.strings.to_hash_bucket_fast(x, 1000), _TEXTS),
    row(
        "StaticRegexReplace",
        lambda x: [
            tf.strings.regex_replace(x, *change) for change in [("[a ]", ""), ("(c)a", r"\1$&"), ("[[:upper:]]", "_")]
        ],
        _TEXTS,
    ),
    row("StaticRegexFullMatch", lambda x: tf.strings.regex_full_match(x, "[a-z ]+"), _TEXTS),
    row("StringSplit", _words(lambda x: raw.StringSplit(input=x, delimiter=" ")), _TEXTS),
    row("StringSplitV2", _words(lambda x: raw.StringSplitV2(input=x, sep="")), _TEXTS),
    row("StringNGrams", lambda x: tf.strings.ngrams(x, 2), _TEXTS),
]
