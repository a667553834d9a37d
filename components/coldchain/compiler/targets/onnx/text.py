"""Rules for the text ops that ONNX can express, which are those of Keras's `TextVectorization`.

They are written with the functions in `text_functions.py`. Each is exact on any UTF-8 text.
"""

import re
import string
from collections.abc import Iterable
from functools import reduce
from typing import Any

import tensorflow as tf

from coldchain.compiler.graph.node import Node
from coldchain.compiler.passes.lowering.decompositions.ragged import (
    row_splits,
    rows_and_places,
    sparse_layout,
    split_lengths,
)
from coldchain.compiler.passes.lowering.rules import Rule
from coldchain.compiler.targets.onnx.markers import onnx_op
from coldchain.compiler.targets.onnx.text_functions import TEXT_DOMAIN

_PLAIN_TEXT = re.compile(r"[ -~]+")
_SPECIAL = frozenset(r"\.^$*+?()[]{}|")
# A class that lists ASCII characters. A backslash before a letter or digit, or a name, may stand for other ones.
_ASCII_CLASS = re.compile(r"\[(?!\^)(?:\\[ -/:-@\[-`{-~]|(?!\[:)[ -\[^-~])+\]")


def _joined(x: Any, y: Any) -> Any:
    shape = tf.broadcast_static_shape(x.shape, y.shape)
    return onnx_op("Join", [x, y], [tf.TensorSpec(shape, tf.string)], TEXT_DOMAIN)[0]


def _replaced(x: Any, changes: Iterable[tuple[str, str]]) -> Any:
    """Make each change in turn, wherever its first text is found."""
    flat = tf.reshape(x, [-1])
    for old, new in changes:
        (flat,) = onnx_op("Replace", [flat, tf.constant(new)], [tf.TensorSpec([None], tf.string)], TEXT_DOMAIN, old=old)
    return tf.ensure_shape(tf.reshape(flat, tf.shape(x)), x.shape)


def _case(node: Node, x: Any) -> Any:
    """With no encoding, TensorFlow changes ASCII letters alone. ONNX's own op would go by the locale."""
    letters = (string.ascii_uppercase, string.ascii_lowercase)
    pairs = zip(*(letters if node.op == "StringLower" else letters[::-1]), strict=True)
    return None if node.attr("encoding") else _replaced(x, pairs)


def _regex_replace(node: Node, x: Any) -> Any:
    """Only where the pattern is plain text, or a class of ASCII characters."""
    pattern, new = node.attr("pattern"), node.attr("rewrite")
    if not (node.attr("replace_global") and _PLAIN_TEXT.fullmatch(pattern) and new.isascii()) or "\\" in new:
        return None
    if _SPECIAL.isdisjoint(pattern):
        return _replaced(x, [(pattern, new)])
    if not _ASCII_CLASS.fullmatch(pattern):
        return None
    characters = list(map(chr, range(ord(" "), ord("~") + 1)))
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        matching = session.run(tf.strings.regex_full_match(characters, pattern))
    olds = [item for item, matches in zip(characters, matching, strict=True) if matches]
    return None if len(new) > 1 and set(new) & set(olds) else _replaced(x, ((old, new) for old in olds))


def _split(node: Node, x: Any, separator: Any) -> Any:
    """With no separator TensorFlow splits at any white space, and ONNX Runtime at blanks alone."""
    known = tf.get_static_value(separator)
    if known is None or node.attr("maxsplit") > 0 or not (known := known.item()).isascii():
        return None
    x = tf.reshape(x, [-1]) if known else _replaced(tf.reshape(x, [-1]), ((old, " ") for old in "\t\n\v\f\r"))
    results = [tf.TensorSpec([None, None], tf.string), tf.TensorSpec([None], tf.int64)]
    parts, counts = onnx_op("Split", [x], results, TEXT_DOMAIN, separator=known.decode())
    counts = tf.cast(counts, tf.int32)
    lengths = tf.maximum(counts, 1) if known else counts  # to TensorFlow, an empty text then has one empty part
    rows, places = rows_and_places(lengths)
    numbers = (rows * tf.shape(parts)[1] + places + 1) * tf.cast(places < tf.gather(counts, rows), tf.int32)
    indices, shape = sparse_layout(lengths)
    return indices, tf.gather(tf.concat([[""], tf.reshape(parts, [-1])], 0), numbers), shape


def _ngrams(node: Node, words: Any, splits: Any) -> Any:
    """Without padding. Each row has its n-grams of the first width, then those of the next."""
    if node.attr("pad_width") or node.attr("preserve_short_sequences") or not node.attr("ngram_widths"):
        return None
    lengths, starts = split_lengths(splits), tf.cast(tf.reshape(splits, [-1])[:-1], tf.int32)
    separator = tf.constant(node.attr("separator").encode(errors="surrogateescape"))
    grams, owners, total = [], [], tf.zeros_like(lengths)
    for width in node.attr("ngram_widths"):
        rows, places = rows_and_places(counts := tf.maximum(lengths - width + 1, 0))
        first = tf.gather(starts, rows) + places
        grams.append(_with_between(separator, [tf.gather(words, first + offset) for offset in range(width)]))
        owners.append(rows)
        total += counts
    rows = tf.concat(owners, 0)
    order = tf.math.top_k(-rows, tf.size(rows)).indices
    return tf.gather(tf.concat(grams, 0), order), row_splits(total, splits.dtype)


def _with_between(separator: Any, parts: Iterable[Any]) -> Any:
    return reduce(lambda text, part: _joined(_joined(text, separator), part), parts)


def _add(node: Node, x: Any, y: Any) -> Any:
    return _joined(x, y) if x.dtype == tf.string else None


def _compare(node: Node, x: Any, y: Any) -> Any:
    if x.dtype != tf.string:
        return None
    shape = tf.broadcast_static_shape(x.shape, y.shape)
    (same,) = onnx_op("Same", [x, y], [tf.TensorSpec(shape, tf.bool)], TEXT_DOMAIN)
    return same if node.op == "Equal" else tf.logical_not(same)


RULES: dict[str, Rule] = {
    **dict.fromkeys(("Add", "AddV2"), _add),
    **dict.fromkeys(("Equal", "NotEqual"), _compare),
    **dict.fromkeys(("StringLower", "StringUpper"), _case),
    "StaticRegexReplace": _regex_replace,
    "StringJoin": lambda node, *parts: _with_between(tf.constant(node.attr("separator")), parts),
    "StringNGrams": _ngrams,
    "StringSplitV2": _split,
}
