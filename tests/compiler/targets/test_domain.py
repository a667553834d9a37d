"""A call that a variant cannot answer as the source does is declined, or answered by another variant."""

import shutil
import subprocess
import sys
from pathlib import Path

import mlflow
import numpy as np
import pytest
import tensorflow as tf

import coldchain
from coldchain.workflows.mlflow_model import write_mlflow_model
from coldchain_registry.bundle import Manifest
from coldchain_registry.errors import OutsideDomain
from tests.compiler.targets.converting import TARGETS, case, converted
from tests.models import normal
from tests.saving import save_tf2

WEIGHTS = normal(3, 2)
GOOD = {"x": np.float32([[1, 2, 3]]), "ids": np.int64([5])}
OUTSIDE = {
    'input "ids", which holds 1099511627776': {"ids": np.int64([2**40])},
    r"mul \(Mul\) gives integers that fit in 31 bits": {"ids": np.int64([2**30])},
    r"matmul \(MatMul\) gets no NaN or infinity": {"x": np.float32([[1, -9, 3]])},
}


def model(x, ids):
    return {"y": tf.nn.relu(tf.math.log(x + 4) @ WEIGHTS), "slot": ids * 1009 % 1000}


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    """OpenVINO is marked as the fastest, whatever this machine measured."""
    folder = tmp_path_factory.mktemp("domain")
    specs = [tf.TensorSpec([None, 3], name="x"), tf.TensorSpec([None], tf.int64, "ids")]
    source = save_tf2(model, specs, str(folder / "model"))
    manifest = coldchain.freeze(source, folder / "bundle", coldchain.Recipe(targets=["openvino"])).manifest
    variants = manifest.variants | {"graphdef": manifest.variants["graphdef"].model_copy(update={"timing": None})}
    manifest.model_copy(update={"variants": variants, "fastest": "openvino"}).write(folder / "bundle")
    return folder / "bundle"


def served(bundle, variant):
    write_mlflow_model(shutil.copytree(bundle, Path("served")), Manifest.read(bundle))
    return mlflow.pyfunc.load_model("served", model_config={"variant": variant}).predict


def assert_answers(run, feed):
    found = run(feed)
    assert found.keys() == {"y", "slot"}
    for name, value in model(**{name: tf.constant(value) for name, value in feed.items()}).items():
        np.testing.assert_allclose(found[name], value, rtol=1e-5)


def test_the_manifest_and_the_report_state_the_domain(bundle):
    domain = Manifest.read(bundle).variants["openvino"].domain
    assert (domain.inputs["ids"].highest, len(domain.conditions), domain.output) == (2**31 - 1, 2, "outside_domain")
    assert all(condition in (bundle / "report.html").read_text() for condition in domain.conditions)


def test_a_variant_that_is_named_declines(bundle):
    for run in (coldchain.load(bundle, "openvino", allow_unsigned=True), served(bundle, "openvino")):
        assert_answers(run, GOOD | {"ids": np.int64([16628, 2_000_000])})
        for reason, change in OUTSIDE.items():
            with pytest.raises(coldchain.UsageError, match=reason):
                run(GOOD | change)


def test_a_variant_that_was_chosen_hands_the_call_on(bundle):
    chosen = coldchain.load(bundle, allow_unsigned=True)
    assert chosen.variant == "openvino"
    for run in (chosen, served(bundle, "fastest")):
        for change in ({}, *OUTSIDE.values()):
            assert_answers(run, GOOD | change)


@pytest.mark.slow
def test_a_script_need_not_close_its_model(bundle):
    script = f"import coldchain; model = coldchain.load({str(bundle)!r}, 'graphdef', allow_unsigned=True)"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, "Traceback" in done.stderr, "Exception" in done.stderr) == (0, False, False)


@pytest.mark.parametrize("target", TARGETS)
def test_a_plain_network_needs_no_test_inside_it(target):
    def build(x, ids):
        ids = tf.where(ids < 0, ids + 7, ids)
        hidden = tf.nn.relu((tf.clip_by_value(x, -3, 3) - 1) / 2 @ WEIGHTS) + tf.gather(normal(7, 2), ids)
        return tf.nn.softmax(tf.math.l2_normalize(hidden, -1) @ normal(2, 2))

    with converted(case(build, {"x": normal(1, 3), "ids": np.int32([-7])}), target) as (_, written, run):
        assert written.domain.output is None
        assert np.isfinite(run({"x": np.float32([[np.inf, 0, 0]]), "ids": np.int32([6])})["y0"]).all()
        with pytest.raises(OutsideDomain, match='"x", which holds NaN'):
            run({"x": np.float32([[np.nan, 0, 0]]), "ids": np.int32([6])})
        with pytest.raises(OutsideDomain, match="nothing above 6"):
            run({"x": normal(1, 3), "ids": np.int32([7])})


def test_a_condition_is_tested_in_every_turn_of_a_loop():
    def build(x):
        return tf.while_loop(lambda v: v * 3 < 2**20 * x, lambda v: [v * 2], [tf.ones_like(x)])

    with converted(case(build, {"x": np.int64(1)}), "openvino") as (_, _, run):
        assert run({"x": np.array(3)})["y0"] == 2**20
        with pytest.raises(OutsideDomain, match="31 bits"):
            run({"x": np.array(2**11 - 1)})


def test_float64_is_not_narrowed_where_its_low_digits_are_wanted():
    with converted(case(lambda time: time % 86400, {"time": np.float64([90000])}), "litert") as (_, _, run):
        assert run({"time": np.float64([90000])})["y0"] == 3600
        with pytest.raises(OutsideDomain, match='"time"'):
            run({"time": np.float64([1_700_000_001])})


def test_openvino_never_answers_with_the_result_of_the_call_before():
    images = [{"x": normal(1, height, 7, 4)} for height in (6, 9)]
    convolved = case(lambda x: tf.nn.conv2d(x, normal(3, 2, 4, 2), 2, "VALID"), *images)
    with converted(convolved, "openvino", threads=1) as (_, _, run):
        for _ in range(2):
            np.testing.assert_allclose(run(images[0])["y0"], convolved.expected[0]["y0"], atol=1e-5)
            with pytest.raises(RuntimeError):
                run({"x": normal(1, 1, 7, 4)})


def test_onnx_declines_text_that_is_not_utf8():
    words = case(lambda x: tf.concat([x, x], 0), {"x": ["a"]})
    with converted(words, "onnx") as (_, _, run), pytest.raises(coldchain.UsageError, match="only UTF-8"):
        run({"x": np.array([b"caf\xe9"], object)})


def test_an_op_with_no_row_in_the_conformance_table_is_refused():
    bits = case(lambda x: tf.bitcast(x, tf.int32), {"x": normal(2)})
    with pytest.raises(coldchain.Refused, match=r"(?s)Bitcast.*cannot vouch"), converted(bits, "litert"):
        pass
