"""The shapes example runs from training to its picture. Training is cut short here, so the detector finds nothing."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from coldchain_registry.bundle import Bundle
from tests.models import run_bundle

EXAMPLES = Path(__file__).parents[3] / "examples"


@pytest.mark.slow
def test_the_example_runs_to_its_picture():
    runpy.run_path(str(EXAMPLES / "detect_shapes.py"))["main"](Path("shapes"), pictures=32, epochs=1)
    bundle = Bundle.read(Path("shapes/grafted"))
    assert [spec.describe() for spec in bundle.contract.inputs.values()] == ["uint8[?, ?, 3]"]
    assert (bundle.checks.before_graft.verdict, bundle.checks.variants["litert"].verdict) == ("pass", "inconclusive")
    photo = np.asarray(Image.open("shapes/photos/0.png"))
    assert run_bundle("shapes/grafted", {"photo": photo})["boxes"].shape == (0, 4)
    assert np.array_equal(np.asarray(Image.open("shapes/detections.png"))[8:248, 8:328], photo)


def test_the_letterbox_centres_a_photo_on_grey():
    letterbox = runpy.run_path(str(EXAMPLES / "letterbox.py"))["letterbox"]
    results = letterbox({"photo": np.full((30, 80, 3), 255, np.uint8)}, size=8)
    assert results["image"].numpy()[0, :, 0, 0].tolist() == [0.5, 0.5, 1, 1, 1, 0.5, 0.5, 0.5]
    assert results["image_shape"].numpy().tolist() == [30, 80]
