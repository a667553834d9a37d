"""Post-processing as users write it, for the detector in `detectors.py`."""

import tensorflow as tf


def decoded(heads, grow=None):
    rows = tf.concat([tf.reshape(heads[name], [tf.shape(heads[name])[0], -1, 8]) for name in ("fine", "coarse")], 1)
    values = tf.sigmoid(rows * [1, 1, 10, 10, 1, 1, 1, 1])
    centres, sizes = values[..., :2], tf.exp(rows[..., 2:4] * grow) / 5 if grow else values[..., 2:4] / 2
    return tf.concat([centres - sizes / 2, centres + sizes / 2], -1) * 416, values[..., 4:5] * values[..., 5:]


def plain(heads, names=("boxes", "scores", "classes"), most=200, overlap=0.5, least=0.25, shift=0.0, grow=None):
    boxes, scores = (tensor[0] for tensor in decoded(heads, grow))
    best = tf.reduce_max(scores, -1)
    kept = tf.image.non_max_suppression(boxes, best, most, overlap, least)
    found = tf.gather(boxes, kept) + shift, tf.gather(best, kept), tf.gather(tf.argmax(scores, -1), kept)
    return dict(zip(names, found, strict=False))


def renamed(heads, **options):
    return plain(heads, ("detection_boxes", "confidence", "labels"), **options)


def exponential(heads, **options):
    """On a probe of large values, its boxes are infinite."""
    return renamed(heads, grow=3.0, **options)


def classless(heads, **options):
    return plain(heads, ("boxes", "scores"), **options)


def packed(heads, **options):
    boxes, scores, classes = plain(heads, **options).values()
    return {"detections": tf.concat([boxes, scores[:, None], tf.cast(classes, tf.float32)[:, None]], 1)}


def padded(heads, most=40, overlap=0.5, least=0.25, shift=0.0):
    boxes, scores = (tensor[0] for tensor in decoded(heads))
    kept, count = tf.raw_ops.NonMaxSuppressionV4(
        boxes=boxes,
        scores=scores[:, 0],
        max_output_size=most,
        iou_threshold=overlap,
        score_threshold=least,
        pad_to_max_output_size=True,
    )
    return {"corners": tf.gather(boxes, kept) + shift, "indices": kept, "count": count}


def combined(heads, most=50, overlap=0.5, least=0.25, shift=0.0):
    boxes, scores = decoded(heads)
    found = tf.image.combined_non_max_suppression(boxes[:, :, None], scores, 30, most, overlap, least, clip_boxes=False)
    return {"b": found[0] + shift, "s": found[1], "c": found[2], "valid": found[3]}


def best(heads, most=10, shift=0.0):
    boxes, scores = decoded(heads)
    values, kept = tf.math.top_k(tf.reduce_max(scores, -1), most)
    return {"corners": tf.gather(boxes, kept, batch_dims=1) + shift, "confidence": values}
