"""`--precision auto` on a trained classifier, with its budget in accuracy."""

import numpy as np
import pytest

import coldchain
from coldchain.compiler.precision.keeping import Entrant, best_at
from coldchain.runtimes.processor import instructions_here


def freeze(digits, folder="frozen", **changes):
    recipe = {"targets": ["openvino"], "precisions": ["auto"], "samples": digits / "samples.npz", "label": "digit"}
    return coldchain.freeze(digits / "model.keras", folder, coldchain.Recipe(**recipe | changes))


@pytest.fixture(scope="module")
def bundle(digits, tmp_path_factory):
    return freeze(digits, tmp_path_factory.mktemp("auto") / "frozen")


@pytest.fixture
def kept(bundle):
    return {name: variant for name, variant in bundle.manifest.variants.items() if variant.precision != "float32"}


def test_it_tries_every_precision_that_the_processor_has(bundle):
    search = bundle.manifest.search
    tried = {trial.variant.removeprefix("openvino-") for trial in search.trials}
    halves = {"bfloat16", "int8-weights-bfloat16", "int8-bfloat16"}
    assert tried == {"int8-weights", "int8-dynamic", "int8"} | (halves if "bfloat16" in instructions_here() else set())
    assert {name.removeprefix("openvino-") for name in search.not_tried} == halves - tried
    assert (search.samples, search.measure) == ({"calibrate": 100, "choose": 100, "judge": 200}, "drop in accuracy")


def test_the_bundle_holds_only_what_is_best_at_something(bundle, kept):
    assert all(variant.best_at for variant in kept.values())
    assert sum("smallest" in variant.best_at for variant in kept.values()) == 1
    assert (
        {path.name for path in bundle.folder.glob("openvino-*")}
        == kept.keys()
        == bundle.checks.variants.keys()
        - {
            "graphdef",
            "openvino",
        }
    )


def test_what_is_kept_classifies_unseen_digits_as_the_source_does(bundle, kept, digits):
    unseen = np.load(digits / "unseen.npz")
    for name in kept:
        check = bundle.checks.variants[name].outputs["scores"]
        assert (check.metric, check.metric_values[0] > 0.85) == ("accuracy", True)
        with coldchain.load(bundle.folder, name, allow_unsigned=True) as model:
            for rows in (slice(1), slice(None)):  # the shape that it may be compiled for, and another
                found = model(unseen["pixels"][rows])["scores"]
                assert np.mean(found.argmax(1) == unseen["scores"][rows].argmax(1)) > 0.95


def test_the_report_plots_every_trial_and_marks_what_was_kept(bundle, kept):
    page = (bundle.folder / "report.html").read_text(encoding="utf-8")
    assert page.count("<circle") == len(bundle.manifest.search.trials)
    assert page.count('<circle class="kept"') == len(kept)


def test_a_search_with_no_time_leaves_float32_and_says_so(digits, in_process):
    manifest = freeze(digits, targets=["onnx"], search_seconds=1e-9).manifest
    assert (list(manifest.variants), manifest.search.finished) == (["graphdef", "onnx"], False)
    assert any("--search-seconds" in warning for warning in manifest.warnings)


@pytest.mark.parametrize(
    ("changes", "cause"), [({"label": "digits"}, "digits"), ({"metric": "mae"}, "mae"), ({"label_output": "y"}, "'y'")]
)
def test_labels_that_cannot_judge_the_model_are_refused(digits, in_process, changes, cause):
    with pytest.raises(coldchain.UsageError, match=cause):
        freeze(digits, **changes)


def test_a_title_takes_a_clear_gain_and_goes_to_each_kind_of_processor():
    lower = {
        "halves": Entrant(3, 100, ["bfloat16"]),
        "bytes": Entrant(5, 26, ["vnni"]),
        "slower bytes": Entrant(6, 25, ["vnni"]),
        "portable": Entrant(9.9, 26),
    }
    expected = {"halves": ["fastest"], "bytes": ["fastest without bfloat16", "smallest"]}
    assert best_at(lower, [Entrant(10, 100)]) == expected
