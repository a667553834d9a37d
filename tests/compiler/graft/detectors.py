"""A tiny frozen detector, and a YOLO decoder in plain loops that shares nothing with the built-in one."""

import math
from pathlib import Path

import numpy as np
import tensorflow as tf

ANCHORS = [(4, 5), (7, 6), (9, 12), (14, 11), (18, 22), (27, 24)]
INLINE = ",".join(str(size) for pair in ANCHORS for size in pair)
CLASSES = 3
CHANNELS = 3 * (5 + CLASSES)


def save_detector(file, size=(32, 48)):
    """Two heads, fine first. Nothing is found in a black image, and more the brighter it is."""
    random = np.random.default_rng(0)
    with tf.Graph().as_default() as graph:
        image = tf.compat.v1.placeholder("float32", [None, *size, 3], name="image")
        for name, stride in (("fine", 8), ("coarse", 16)):
            kernel = random.normal(0, 2 / stride, (stride, stride, 3, 3, 5 + CLASSES))
            kernel[..., 2:4] *= 0.1
            bias = np.tile([0, 0, 0, 0, -2.5] + [0] * CLASSES, 3).astype("float32")
            head = tf.nn.conv2d(image, kernel.reshape(stride, stride, 3, -1).astype("float32"), stride, "VALID")
            tf.add(head, bias, name=name)
    Path(file).write_bytes(graph.as_graph_def().SerializeToString())
    return file


def raw_heads(file, image):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(Path(file).read_bytes()), name="")
        return session.run(["coarse:0", "fine:0"], {"image:0": image})


def sigmoid(value):
    return 1 / (1 + math.exp(-value))


def overlap(one, other):
    height, width = (max(0, min(one[i + 2], other[i + 2]) - max(one[i], other[i])) for i in (0, 1))
    areas = [(box[2] - box[0]) * (box[3] - box[1]) for box in (one, other)]
    return height * width / (sum(areas) - height * width)


def decode(
    heads, network, original, masks=((3, 4, 5), (0, 1, 2)), score_threshold=0.3, iou_threshold=0.45,
    max_detections=100, per_class=True, letterbox=True, clip=True, scale_xy=1.0,
):  # fmt: skip
    """Rows of top, left, bottom, right, score and class. `heads` goes from coarse to fine."""
    zoom = min(network[0] / original[0], network[1] / original[1])
    shown = [int(size * zoom + 0.5) for size in original] if letterbox else network
    candidates = []
    for head, mask in zip(heads, masks, strict=True):
        grid = head[0].astype(float).reshape(*head.shape[1:3], len(mask), -1)
        for row, column, anchor in np.ndindex(grid.shape[:3]):
            x, y, w, h, objectness, *logits = grid[row, column, anchor]
            x = (column + sigmoid(x) * scale_xy - (scale_xy - 1) / 2) / grid.shape[1] * network[1]
            y = (row + sigmoid(y) * scale_xy - (scale_xy - 1) / 2) / grid.shape[0] * network[0]
            w, h = math.exp(w) * ANCHORS[mask[anchor]][0], math.exp(h) * ANCHORS[mask[anchor]][1]
            box = [
                (value - (network[axis] - shown[axis]) // 2) * original[axis] / shown[axis]
                for value, axis in zip([y - h / 2, x - w / 2, y + h / 2, x + w / 2], [0, 1, 0, 1], strict=True)
            ]
            for label in range(len(logits)) if per_class else [int(np.argmax(logits))]:
                if (score := sigmoid(objectness) * sigmoid(logits[label])) > score_threshold:
                    candidates.append([*box, score, label])
    kept = []
    for candidate in sorted(candidates, key=lambda row: -row[4]):
        rivals = [row for row in kept if row[5] == candidate[5] or not per_class]
        if all(overlap(candidate, row) <= iou_threshold for row in rivals):
            kept.append(candidate)
    rows = np.array(kept[:max_detections]).reshape(-1, 6)
    if clip:
        rows[:, :4] = rows[:, :4].clip(0, [*original, *original])
    return rows


def assert_detects(results, expected):
    assert results["boxes"].shape == (len(expected), 4)
    np.testing.assert_allclose(results["boxes"], expected[:, :4], atol=0.02)
    np.testing.assert_allclose(results["scores"], expected[:, 4], atol=1e-5)
    assert results["classes"].tolist() == expected[:, 5].tolist()


def picture(brightness, seed=0, size=(32, 48)):
    return (np.random.default_rng(seed).random((1, *size, 3)) * brightness).astype("float32")
