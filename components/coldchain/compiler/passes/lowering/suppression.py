"""Non-max suppression in the forms that runtimes compute as TensorFlow does.

That is V4, or V5 for soft suppression. LiteRT always pads the result to its maximum, and TF.js never does, whatever
the op asks for. One box that can never be chosen is added, since some kernels fail on none.
"""

from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from coldchain.compiler.graph.fragments import sizes_of
from coldchain.compiler.graph.model import Graph
from coldchain.compiler.graph.node import Node
from coldchain.compiler.passes.lowering.rules import apply_rules

_LOWEST = float(np.finfo(np.float32).min)
_DONE = "portable_suppression"
_OPS = ("NonMaxSuppression", *(f"NonMaxSuppressionV{version}" for version in (2, 3, 4, 5)))


def padded_suppression(graph: Graph) -> bool:
    return apply_rules(graph, dict.fromkeys(_OPS, partial(_suppress, True)))


def unpadded_suppression(graph: Graph) -> bool:
    return apply_rules(graph, dict.fromkeys(_OPS, partial(_suppress, False)))


def exact_limit_suppression(graph: Graph) -> bool:
    """Lower suppression for a runtime that treats an overlap at the limit as TensorFlow does."""
    return apply_rules(graph, dict.fromkeys(_OPS, partial(_suppress, False, margin=0)))


def split_combined_suppression(graph: Graph) -> bool:
    """Write CombinedNonMaxSuppression as one suppression for each class, in a loop over the batch."""
    return apply_rules(graph, {"CombinedNonMaxSuppression": _combined})


def _suppress(padded: bool, node: Node, boxes: Any, scores: Any, count: Any, *limits: Any, margin: int = 1) -> Any:
    """Suppression as V4 or V5, with the limit raised slightly: most runtimes drop a box whose overlap equals it."""
    if _DONE in node.name.rpartition("/")[2]:
        return None
    overlap = limits[0] if limits else tf.constant(node.attr("iou_threshold"))
    soft = node.op == "NonMaxSuppressionV5"
    if soft:  # runtimes find no overlap with a box whose corners are the other way round
        boxes = tf.concat([tf.minimum(boxes[:, :2], boxes[:, 2:]), tf.maximum(boxes[:, :2], boxes[:, 2:])], 1)
    overlap = tf.minimum(overlap * (1 + margin * 2.0**-23) + margin * 1e-30, 1.0)
    if soft:  # which drops no box for its overlap alone
        overlap = tf.where(limits[2] > 0, 1.0, overlap)
    operands = {
        "boxes": tf.pad(_with_areas(boxes) if padded or soft else boxes, [[0, 1], [0, 0]]),
        "scores": tf.concat([scores, [_LOWEST]], 0),
        "max_output_size": count,
        "iou_threshold": overlap,
        "score_threshold": tf.maximum(limits[1], _LOWEST) if limits[1:] else tf.constant(_LOWEST),
        "pad_to_max_output_size": padded,
        "name": _DONE,
    }
    if soft:
        *chosen, valid = tf.raw_ops.NonMaxSuppressionV5(soft_nms_sigma=limits[2], **operands)
    else:
        *chosen, valid = tf.raw_ops.NonMaxSuppressionV4(**operands)
    valid = valid if padded else tf.size(chosen[0])
    if padded and not node.attr("pad_to_max_output_size"):
        chosen = [tf.gather(values, tf.range(valid)) for values in chosen]  # Python cannot read an empty Slice
    elif not padded and node.attr("pad_to_max_output_size"):
        chosen = [tf.concat([values, tf.zeros([count], values.dtype)], 0)[:count] for values in chosen]
    return [*chosen, valid][: len(node.outputs())]


def _with_areas(boxes: Any) -> Any:
    """Replace each box of no area, which LiteRT would choose again and again, by a square that overlaps nothing."""
    flat = tf.equal((boxes[:, 2:3] - boxes[:, :1]) * (boxes[:, 3:] - boxes[:, 1:2]), 0)
    place = tf.cast(tf.range(tf.shape(boxes)[0]), tf.float32)[:, None]
    return tf.where(flat, place * [-2.0, 0, -2, 0] + [-1e6, 0, 1 - 1e6, 1], boxes)


def _combined(node: Node, boxes: Any, scores: Any, per_class: Any, total: Any, overlap: Any, least: Any) -> Any:
    if scores.shape.rank != 3 or boxes.shape.rank != 4 or None in (scores.shape[2], boxes.shape[2]):
        return None
    classes = scores.shape[2]
    kept = tf.minimum(total, per_class * classes) if node.attr("pad_per_class") else total

    def one_image(image: tuple[Any, Any]) -> tuple[Any, ...]:
        found_boxes, found_scores = [], []
        for number in range(classes):
            # A last row that is never chosen stands for "nothing", so that every size here is fixed.
            candidates = tf.pad(image[0][:, number if boxes.shape[2] > 1 else 0], [[0, 1], [0, 0]])
            ranking = tf.concat([image[1][:, number], [_LOWEST]], 0)
            chosen, valid = tf.raw_ops.NonMaxSuppressionV4(
                boxes=candidates,
                scores=ranking,
                max_output_size=per_class,
                iou_threshold=overlap,
                score_threshold=tf.maximum(least, _LOWEST),
                pad_to_max_output_size=True,
            )
            chosen = tf.where(tf.range(per_class) < valid, chosen, sizes_of(ranking)[0] - 1)
            found_boxes.append(tf.gather(candidates, chosen))
            found_scores.append(tf.gather(ranking, chosen))
        best, order = tf.math.top_k(tf.concat([*found_scores, tf.fill([kept], _LOWEST)], 0), kept)
        real = best > _LOWEST
        corners = tf.gather(tf.concat([*found_boxes, tf.zeros([kept, 4])], 0), order)
        if node.attr("clip_boxes"):
            corners = tf.minimum(tf.maximum(corners, 0.0), 1.0)
        labels = tf.where(real, tf.cast(order // per_class, tf.float32), 0.0)
        return corners, tf.where(real, best, 0.0), labels, tf.reduce_sum(tf.cast(real, tf.int32))

    return tf.map_fn(one_image, (boxes, scores), fn_output_signature=(tf.float32,) * 3 + (tf.int32,))
