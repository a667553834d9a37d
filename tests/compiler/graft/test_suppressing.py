"""An ordinary detection graft passes in every target, though saturated probes tie its scores. A wrong one fails."""

from pathlib import Path

import pytest
import tensorflow as tf

import coldchain
from tests.compiler.checks.graphs import compared
from tests.compiler.graft import suppressing
from tests.compiler.graft.detectors import save_detector

GRAFTS = ("plain", "renamed", "exponential", "classless", "packed", "padded", "combined", "best")
FAULTS = [{"shift": 1.0}, {"most": 9}, {"overlap": 0.55}, {"least": 0.3}]


@pytest.fixture(scope="module")
def detector(tmp_path_factory):
    return save_detector(tmp_path_factory.mktemp("detector") / "model.pb", (64, 96))


def grafted(detector, graft, factor=1.0, **options):
    def model(image):
        graph_def = tf.compat.v1.GraphDef.FromString(Path(detector).read_bytes())
        fine, coarse = tf.import_graph_def(graph_def, {"image:0": image}, ["fine:0", "coarse:0"])
        return getattr(suppressing, graft)({"fine": fine * factor, "coarse": coarse / factor}, **options)

    return model


@pytest.mark.parametrize(
    ("graft", "targets"),
    [
        ("renamed", ["onnx"]),
        *(pytest.param(graft, ["onnx", "litert", "openvino", "tfjs"], marks=pytest.mark.slow) for graft in GRAFTS),
    ],
)
def test_an_ordinary_graft_passes(graft, targets, detector):
    recipe = coldchain.Recipe.of(outputs=["fine", "coarse"], graft=f"{suppressing.__file__}:{graft}", targets=targets)
    checks = coldchain.freeze(detector, "bundle", recipe).checks
    assert {name: check.verdict for name, check in checks.variants.items()} == dict.fromkeys(
        ["graphdef", *targets], "pass"
    )


@pytest.mark.parametrize(
    "graft", [name if name == "packed" else pytest.param(name, marks=pytest.mark.slow) for name in GRAFTS]
)
def test_a_rounding_passes_and_a_wrong_detector_fails(graft, detector):
    def verdict(**changes):
        other = grafted(detector, graft, **changes)
        return compared(grafted(detector, graft), other, image=[None, 64, 96, 3]).verdict

    assert verdict(factor=1.000002) == "pass"
    faults = FAULTS[:2] if graft == "best" else FAULTS
    assert [verdict(**fault) for fault in faults] == ["fail"] * len(faults)
