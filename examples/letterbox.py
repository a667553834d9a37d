"""A graft for the input side: `--pre-graft letterbox.py:letterbox --pre-graft-input photo=uint8[?,?,3]`."""

from typing import Any

import tensorflow as tf


def letterbox(tensors: dict[str, Any], size: int = 416) -> dict[str, Any]:
    """Scale a photo of any size to fit a grey square, and tell the YOLO graft how large it was."""
    photo = tf.cast(tensors["photo"], tf.float32) / 255
    original = tf.cast(tf.shape(photo)[:2], tf.float32)
    shown = tf.cast(tf.maximum(original * size / tf.reduce_max(original) + 0.501, 1), tf.int32)
    before = (size - shown) // 2
    margins = tf.concat([[[0, 0]], tf.stack([before, size - shown - before], 1), [[0, 0]]], 0)
    image = tf.pad(tf.image.resize(photo[None], shown) - 0.5, margins) + 0.5
    return {"image": tf.reshape(image, [1, size, size, 3]), "image_shape": original}
