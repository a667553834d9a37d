"""The built-in YOLO graft, against an independent decoder and in every target."""

from pathlib import Path

import numpy as np
import pytest

import coldchain
from coldchain.compiler.graft.yolo import yolo_graft
from coldchain.config.job import Machine
from coldchain.runtimes.variants import load_variant
from coldchain_registry.bundle import Contract, TensorSpec
from tests.compiler.graft.detectors import (
    CHANNELS,
    INLINE,
    assert_detects,
    decode,
    picture,
    raw_heads,
    save_detector,
)
from tests.models import run_bundle

HEADS = {"outputs": ["fine", "coarse"]}
TARGETS = ["onnx", "litert", "tfjs"]
PLAIN_SUPPRESSION = """
import tensorflow as tf

def detect(tensors):
    raw = tf.reshape(tensors["coarse"], [-1, 8])
    centres = tf.sigmoid(raw[:, :2]) * tensors["image_shape"]
    boxes = tf.concat([centres - 20, centres + 20], 1)
    scores = tf.sigmoid(raw[:, 4])
    kept = tf.image.non_max_suppression(boxes, scores, 10, 0.4, 0.5)
    classes = tf.argmax(raw[:, 5:], 1, tf.int32)
    return {name: tf.gather(value, kept) for name, value in dict(boxes=boxes, scores=scores, classes=classes).items()}
"""


@pytest.fixture(scope="module")
def detector(tmp_path_factory):
    return save_detector(tmp_path_factory.mktemp("detector") / "yolo.pb")


def contract(*heads, image=(None, 32, 48, 3)):
    def spec(shape):
        return TensorSpec(tensor="", dtype="float32", shape=shape)

    return Contract(inputs={"image": spec(image)}, outputs={f"h{i}": spec(shape) for i, shape in enumerate(heads)})


def run_eagerly(heads, original, **parameters):
    import tensorflow as tf

    recipe = coldchain.Recipe.of(graft="yolo", anchors=INLINE, graft_params=parameters)
    graft, *_ = yolo_graft(contract(*(head.shape for head in heads)), recipe, {})
    tensors = {"image": picture(0), "image_shape": original} | {f"h{i}": head for i, head in enumerate(heads)}
    results = graft.function({name: tf.constant(value, "float32") for name, value in tensors.items()})
    return {name: value.numpy() for name, value in results.items()}


def random_heads(*grids, channels=CHANNELS):
    return [np.random.default_rng(rows).normal(0, 1.2, (1, rows, columns, channels)) for rows, columns in grids]


@pytest.mark.parametrize(
    "parameters",
    [
        {},
        {"letterbox": False},
        {"per_class": False},
        {"clip": False, "scale_xy": 1.2},
        {"max_detections": 5},
        {"score_threshold": 0.6, "iou_threshold": 0.1},
        {"masks": [[3, 4, 5], [1, 2, 3]]},
    ],
    ids=str,
)
@pytest.mark.parametrize("original", [(480, 640), (333, 100)])
def test_many_detections_match_the_independent_decoder(parameters, original):
    heads = random_heads((2, 3), (4, 6))
    expected = decode(heads, (32, 48), original, **parameters)
    assert len(expected) >= 5
    assert_detects(run_eagerly(heads[::-1], original, **parameters), expected)


@pytest.mark.parametrize("masks", [[range(6)], [(4, 5), (2, 3), (0, 1)]])
def test_any_number_of_heads(masks):
    heads = random_heads(*[(2, 3), (4, 6), (8, 12)][: len(masks)], channels=len(masks[0]) * 6)
    assert_detects(run_eagerly(heads[1:] + heads[:1], (64, 64)), decode(heads, (32, 48), (64, 64), masks))


def test_no_detection_and_one():
    heads = [np.full((1, 2, 3, CHANNELS), -9.0), np.full((1, 4, 6, CHANNELS), -9.0)]
    assert_detects(run_eagerly(heads, (64, 64)), np.zeros((0, 6)))
    heads[1][0, 1, 2, 8:16] = [0, 0, 0, 0, 30, -9, -9, 30]
    # The centre is (12, 20) and the anchor 7 x 6; a 64 x 64 image is shown at half size, 8 pixels from the left.
    assert_detects(run_eagerly(heads, (64, 64)), np.array([[18, 17, 30, 31, 1, 2]]))


@pytest.mark.slow
def test_the_grafted_detector_is_right_in_every_target(detector):
    recipe = coldchain.Recipe.of(
        **HEADS, graft="yolo", anchors=INLINE, graft_param="score_threshold=input", targets=TARGETS
    )
    bundle = coldchain.freeze(detector, "bundle", recipe)
    assert {name: check.verdict for name, check in bundle.checks.variants.items()} == dict.fromkeys(
        ["graphdef", *TARGETS], "pass"
    )
    assert bundle.checks.before_graft.verdict == "pass"
    assert {name: spec.shape for name, spec in bundle.contract.inputs.items()} == {
        "image": (1, 32, 48, 3), "image_shape": (2,), "score_threshold": (),
    }  # fmt: skip
    heads = raw_heads(detector, picture(1))
    best = decode(heads, (32, 48), (300, 500))[:2, 4]
    for variant in bundle.manifest.variants.values():
        with load_variant(bundle.folder, variant, bundle.contract, Machine()) as run:
            counts = []
            for threshold in (best.mean(), 0.2, 0.9999):
                feed = {"image": picture(1), "image_shape": [300, 500], "score_threshold": threshold}
                results = run({key: np.asarray(value, "float32") for key, value in feed.items()})
                assert_detects(results, decode(heads, (32, 48), (300, 500), score_threshold=threshold))
                counts.append(len(results["scores"]))
            assert counts[::2] == [1, 0] and counts[1] > 10


def test_plain_suppression_is_not_padded_in_any_target(detector):
    Path("post.py").write_text(PLAIN_SUPPRESSION)
    recipe = coldchain.Recipe.of(**HEADS, graft="post.py:detect", graft_input="image_shape=float32[2]", targets=TARGETS)
    bundle = coldchain.freeze(detector, "bundle", recipe)
    assert [check.verdict for check in bundle.checks.variants.values()] == ["pass"] * 4
    with load_variant(bundle.folder, bundle.manifest.variants["litert"], bundle.contract, Machine()) as run:
        for brightness, counts in ((0, [0]), (1, range(1, 10))):
            assert len(run({"image": picture(brightness), "image_shape": np.float32([200, 200])})["boxes"]) in counts


def test_the_image_may_have_any_size():
    save_detector("any.pb", size=(None, None))
    coldchain.freeze("any.pb", "bundle", coldchain.Recipe.of(**HEADS, graft="yolo", anchors=INLINE))
    image = picture(1, size=(64, 32))
    results = run_bundle("bundle", {"image": image, "image_shape": [90, 70]})
    assert_detects(results, decode(raw_heads("any.pb", image), (64, 32), (90, 70)))


def test_finding_nothing_proves_nothing(detector):
    recipe = coldchain.Recipe.of(**HEADS, graft="yolo", anchors=INLINE, graft_params={"score_threshold": 1})
    checks = coldchain.freeze(detector, "bundle", recipe).checks
    assert (checks.verdict, checks.before_graft.verdict) == ("inconclusive", "pass")
    assert "empty output" in checks.variants["graphdef"].outputs["boxes"].reason


@pytest.mark.parametrize(
    ("heads", "keys", "message"),
    [
        ([(1, 2, 3, 24)] * 2, {"graft_param": "classes=4"}, r"3 x \(5 \+ 4\) = 27 channels"),
        ([(1, 2, 3, 24)] * 4, {}, "6 anchors cannot be shared evenly among 4 heads"),
        ([(1, 2, 3, 24), (1, 10)], {}, "Choose the heads with --output"),
        ([(1, 2, 3, None)] * 2, {}, "classes=N"),
        ([(1, 2, 3, 24)] * 2, {"graft_param": "masks=[[0,1,2],[4,5,6]]"}, "anchor numbers below 6"),
        ([(1, 2, 3, 24)] * 2, {"graft_param": "iou=0.5"}, "there is no key 'iou'"),
    ],
)
def test_parameters_that_do_not_fit_the_model(heads, keys, message):
    with pytest.raises(coldchain.UsageError, match=message):
        yolo_graft(contract(*heads), coldchain.Recipe.of(graft="yolo", anchors=INLINE, **keys), {})
