"""The shapes example runs from training to its picture."""

import runpy
from pathlib import Path

import numpy as np
from PIL import Image

from coldchain_registry.bundle import Bundle


def test_the_example_draws_what_the_litert_file_finds():
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/detect_shapes.py"))
    example["main"](Path("shapes"), pictures=640, epochs=8)
    bundle = Bundle.read(Path("shapes/grafted"))
    assert [spec.describe() for spec in bundle.contract.inputs.values()] == ["uint8[?, ?, 3]"]
    assert bundle.checks.variants["litert"].verdict == "pass"
    assert (np.asarray(Image.open("shapes/detections.png")) == (255, 0, 0)).all(-1).sum() > 500
