"""From YOLO's raw heads to detections, in ops that every target has.

Every size is fixed until the last step, because runtimes disagree about empty tensors and unpadded suppression.
"""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import tensorflow as tf

from coldchain.runtimes.arrays import Array

IMAGE_SHAPE = "image_shape"
_LEAST_HALF_SIDE = 0.005  # pixels; LiteRT selects a box with no area again and again
_LARGEST_EXPONENT = 12.0  # a box 160,000 times its anchor; beyond it areas overflow, and overlaps become NaN


@dataclass(frozen=True)
class Decoder:
    image: str
    heads: list[str]
    anchors: Array
    """Widths and heights in input pixels, as [head, anchor, 2], from the coarsest grid to the finest."""
    scale_xy: Array
    classes: int
    score_threshold: float | Literal["input"]
    iou_threshold: float | Literal["input"]
    max_detections: int
    per_class: bool
    letterbox: bool
    clip: bool


@tf.autograph.experimental.do_not_convert  # type: ignore[untyped-decorator]
def decode(decoder: Decoder, tensors: dict[str, Any]) -> dict[str, Any]:
    """Boxes are (top, left, bottom, right) in the original image's pixels, from the best score down."""
    network = tf.cast(tf.stack(_rows_and_columns(tensors[decoder.image])), tf.float32)
    heads = [tf.cast(tensors[name], tf.float32) for name in decoder.heads]
    cells = [rows * columns for rows, columns in map(_rows_and_columns, heads)]
    candidates = []
    for index, head in enumerate(heads):
        coarser = [tf.less_equal(other, cells[index]) for other in cells[:index]]
        coarser += [tf.less(other, cells[index]) for other in cells[index + 1 :]]
        rank = tf.add_n([tf.constant(0), *(tf.cast(flag, tf.int32) for flag in coarser)])
        anchors, stretch = tf.gather(decoder.anchors[..., ::-1].copy(), rank), tf.gather(decoder.scale_xy, rank)
        candidates.append(_candidates(head, anchors, stretch, network, decoder.classes))
    boxes, scores = (tf.concat(parts, 0) for parts in zip(*candidates, strict=True))

    least, overlap = (
        tf.reshape(tf.cast(tensors[name] if value == "input" else value, tf.float32), [])
        for name, value in (("score_threshold", decoder.score_threshold), ("iou_threshold", decoder.iou_threshold))
    )
    boxes, scores, classes = _suppressed(boxes, scores, least, overlap, decoder)
    boxes = _in_original(boxes, network, tf.reshape(tf.cast(tensors[IMAGE_SHAPE], tf.float32), [2]), decoder)
    found = tf.range(tf.reduce_sum(tf.cast(scores >= 0, tf.int32)))  # LiteRT cannot hand out an empty slice
    return {"boxes": tf.gather(boxes, found), "scores": tf.gather(scores, found), "classes": tf.gather(classes, found)}


def _rows_and_columns(tensor: Any) -> list[Any]:
    return [tensor.shape[axis] or tf.shape(tensor)[axis] for axis in (1, 2)]


def _candidates(head: Any, anchors: Any, stretch: Any, network: Any, classes: int) -> tuple[Any, Any]:
    """A box in the network's pixels, and a score for each class, for each anchor of each cell."""
    rows, columns = _rows_and_columns(head)
    raw = tf.reshape(head, [rows * columns, anchors.shape[0], 5 + classes])
    cell = tf.range(rows * columns)
    row = cell // columns
    corner = tf.cast(tf.stack([row, cell - row * columns], 1), tf.float32)[:, None, :]
    within = (tf.sigmoid(tf.concat([raw[..., 1:2], raw[..., 0:1]], -1)) - 0.5) * stretch + 0.5
    centre = (corner + within) * (network / tf.cast(tf.stack([rows, columns]), tf.float32))
    half = tf.exp(tf.minimum(tf.concat([raw[..., 3:4], raw[..., 2:3]], -1), _LARGEST_EXPONENT)) * (anchors / 2)
    half = tf.maximum(half, _LEAST_HALF_SIDE)
    scores = tf.sigmoid(raw[..., 4:5]) * tf.sigmoid(raw[..., 5:])
    return tf.reshape(tf.concat([centre - half, centre + half], -1), [-1, 4]), tf.reshape(scores, [-1, classes])


def _suppressed(boxes: Any, scores: Any, least: Any, overlap: Any, decoder: Decoder) -> tuple[Any, Any, Any]:
    """The best `max_detections`, filled up with rows whose score is -1."""
    most = decoder.max_detections
    rankings = tf.unstack(scores, decoder.classes, axis=1) if decoder.per_class else [tf.reduce_max(scores, 1)]
    rows, kept = [], []
    for ranking in rankings:
        chosen, valid = tf.raw_ops.NonMaxSuppressionV4(
            boxes=boxes,
            scores=ranking,
            max_output_size=most,
            iou_threshold=overlap,
            score_threshold=least,
            pad_to_max_output_size=True,
        )
        real = tf.less(np.arange(most, dtype=np.int32), valid)
        rows.append(tf.reshape(chosen, [most]) * tf.cast(real, tf.int32))
        kept.append(tf.where(real, tf.gather(ranking, rows[-1]), tf.fill([most], -1.0)))
    best, order = tf.math.top_k(tf.concat(kept, 0), most)
    chosen = tf.gather(tf.concat(rows, 0), order)
    if decoder.per_class:
        classes = tf.gather(np.arange(decoder.classes, dtype=np.int32).repeat(most), order)
    else:
        classes = tf.argmax(tf.gather(scores, chosen), 1, tf.int32)
    return tf.gather(boxes, chosen), best, classes


def _in_original(boxes: Any, network: Any, original: Any, decoder: Decoder) -> Any:
    """The boxes in the original image's pixels. A letterboxed image was scaled and centred, both to whole pixels."""
    shown = tf.floor(original * tf.reduce_min(network / original) + 0.501) if decoder.letterbox else network
    shown = tf.maximum(shown, 1.0)
    offset, scale = (tf.concat([part, part], 0) for part in (tf.floor((network - shown) / 2), original / shown))
    boxes = (boxes - offset) * scale
    return tf.minimum(tf.maximum(boxes, 0.0), tf.concat([original, original], 0)) if decoder.clip else boxes
