"""Soft suppression of two boxes that are the same. TensorFlow lowers the score of one, and some runtimes drop it."""

from typing import Any

import tensorflow as tf

from coldchain.compiler.graph.flow import Place
from coldchain.compiler.targets.domain.conditions import Conditions


def limit_duplicate_boxes(conditions: Conditions) -> None:
    for scope, node in conditions.nodes() if conditions.quirks.drops_duplicate_boxes else ():
        if node.op == "NonMaxSuppressionV5" and conditions.flow.constant(Place(scope, node.inputs[5])) != 0:
            tensors = [*node.inputs[:2], node.inputs[4]]
            conditions.require(scope, node, tensors, "gets no two boxes that are the same", _has_duplicates)


def _has_duplicates(boxes: Any, scores: Any, least: Any) -> Any:
    """Each box that counts is summed up in one number, and these are sorted to bring equal ones together."""
    corners = tf.concat([tf.minimum(boxes[:, :2], boxes[:, 2:]), tf.maximum(boxes[:, :2], boxes[:, 2:])], 1)
    keys = tf.where(scores > least, tf.abs(tf.reduce_sum(corners * [1.0, 1.3717, 1.7321, 2.2361], 1)), -1.0)
    keys = tf.math.top_k(tf.concat([keys, [-1.0, -1.0]], 0), tf.size(keys) + 2).values
    return tf.equal(keys[1:], keys[:-1]) & (keys[1:] >= 0)
