"""What stopped a check decides its outcome, whatever the message says."""

import numpy as np
import pytest
import tensorflow as tf

from coldchain.compiler.checks.compare.judge import DOES_NOT_RUN, Judgement, judge, load_and_judge
from coldchain.compiler.graph.errors import NEEDS_ONEDNN
from coldchain.compiler.probe_file import Probe
from coldchain_registry.bundle import Checks, Contract, TensorSpec, VariantCheck
from coldchain_registry.errors import OutOfResources
from tests.compiler.checks.graphs import frozen

CONTRACT = Contract(inputs={}, outputs={"y": TensorSpec(tensor="y:0", dtype="string", shape=())})
OUTPUTS = {"y": np.array(b"right", object)}


def raising(message):
    def run(*_):
        raise RuntimeError(message)

    return run


def test_a_runtime_error_is_a_cause_that_reaches_the_stage_but_not_checks_json():
    check = judge(raising("no kernel"), [Probe("synthetic", {}, OUTPUTS)], CONTRACT)
    error = Judgement(**check.model_dump(mode="json")).error
    assert (error.reason, error.needs_onednn) == (f"{DOES_NOT_RUN} on no input: no kernel", False)
    written = Checks(verdict="fail", probes={}, variants={"onnx": check}).model_dump()
    assert written["variants"]["onnx"].keys() == VariantCheck.model_fields.keys()


def test_our_own_words_in_an_error_or_an_answer_decide_nothing():
    probes = [Probe("synthetic", {}, OUTPUTS)]
    assert not judge(raising(NEEDS_ONEDNN), probes, CONTRACT).error.needs_onednn
    assert judge(raising("Default MaxPoolingOp only supports NHWC on CPU"), probes, CONTRACT).error.needs_onednn
    wrong = judge(lambda _: {"y": np.array(DOES_NOT_RUN.encode(), object)}, probes, CONTRACT)
    assert (wrong.verdict, wrong.error) == ("fail", None)


def test_a_wrong_answer_before_an_error_stays_a_wrong_answer():
    answers = [{"y": np.array(b"wrong", object)}]
    check = judge(lambda _: answers.pop(), [Probe("synthetic", {}, OUTPUTS)] * 2, CONTRACT)
    assert (check.verdict, check.error) == ("fail", None)


@pytest.mark.parametrize("message", ["std::bad_alloc", "Failed to allocate memory for requested buffer of size 64"])
def test_a_lack_of_memory_that_is_only_text_gives_no_verdict(message):
    with pytest.raises(OutOfResources):
        load_and_judge(raising(message), [], CONTRACT)
    for origin in ("synthetic", "edge"):
        with pytest.raises(OutOfResources):
            judge(raising(message), [Probe(origin, {}, OUTPUTS)], CONTRACT)
    assert load_and_judge(raising("Failed to allocate tensors"), [], CONTRACT).error


def test_a_made_up_probe_that_runs_out_of_memory_is_not_dropped():
    def model(x):  # only a batch of 32 or more asks for more than any machine has
        side = tf.where(tf.shape(x)[0] < 32, 1, 1 << 28)
        return {"y": x * tf.reduce_sum(tf.fill([side, side], 1.0))}

    with pytest.raises(OutOfResources):
        frozen(model, x=[None, 2])
