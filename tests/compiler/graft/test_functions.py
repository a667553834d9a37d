"""Grafting the user's own functions, before and after a model."""

import json
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import coldchain
from coldchain.config.settings import load_settings
from tests.models import normal, read_graph_def, register, run_bundle, tiny_keras
from tests.saving import assert_computes, freeze

KERNEL = normal(4, 3)
X = normal(5, 4, seed=1)
GRAFTS = """
import numpy as np
import tensorflow as tf

OFFSET = tf.constant([1.0, 2.0, 3.0])
GAIN = tf.Variable(2.0)

def shift(tensors, power=1):
    y = tensors["logits"] * GAIN + OFFSET
    if tensors["flip"]:
        y = -y
    for _ in tf.range(power):
        y = y * 0.5
    return {"logits": y, "best": tf.argmax(y, 1)}

def again(tensors):
    y = tensors["logits"]
    for _ in tf.range(2):
        y = y + 1
    return {"logits": y}

def from_bytes(tensors, scale=255):
    return {"x": tf.cast(tensors["pixels"], tf.float32) / scale}

def centred(tensors):
    return {"x": tensors["x"] - 1}

def misspelt(tensors):
    return {"y": tensors["logit"]}

def helper(y):
    return tf.reshape(y[0], [7])

def raises(tensors):
    return {"y": helper(tensors["logits"])}

def raises_when_run(tensors):
    tf.debugging.assert_less(tf.size(tensors["logits"]), 0)
    return {"y": tensors["logits"]}

def nothing(tensors):
    pass

def number(tensors):
    return {"y": 3}

def clash(tensors):
    return {"x": tensors["logits"]}

def two_faced(tensors):
    return {"y": tensors["logits"] * (1.0 if tf.executing_eagerly() else 1.01)}

def never(tensors):
    return {"y": tf.boolean_mask(tensors["logits"], tensors["logits"] > 1e30)}
"""


@pytest.fixture(autouse=True)
def model(own_folder):
    Path("grafts.py").write_text(GRAFTS)
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder("float32", [None, 4], name="x")
        tf.multiply(x @ KERNEL, 1.5, name="logits")
        tf.cos(x, name="spare")
    Path("model.pb").write_bytes(graph.as_graph_def().SerializeToString())


def grafted(**keys):
    return freeze("model.pb", outputs=["logits", "spare"], **keys)


def test_a_graft_may_branch_loop_and_hold_constants_and_be_grafted_again():
    bundle = grafted(graft="grafts.py:shift", graft_inputs=["flip=bool[]"], graft_params=["power=2"])
    shifted = (X @ KERNEL * 3 + [1, 2, 3]) / 4
    assert bundle.checks.verdict == "pass"
    assert_computes({"x": X, "flip": True}, {"logits": -shifted, "best": shifted.argmin(1)})
    nodes = read_graph_def("bundle").node
    assert "Cos" not in {node.op for node in nodes}
    assert not [node.name for node in nodes if "import" in node.name or "PartitionedCall" in node.name]
    assert [spec.tensor for spec in bundle.contract.outputs.values()] == ["logits:0", "best:0"]

    Path("bundle").rename("first")
    freeze("first", graft="grafts.py:again")
    assert_computes({"x": X, "flip": False}, {"logits": shifted + 2})


def test_a_graft_before_the_model():
    bundle = grafted(pre_graft="grafts.py:from_bytes", pre_graft_inputs="pixels=uint8[?,4]", pre_graft_params="scale=2")
    pixels = np.uint8([[0, 1, 2, 255]])
    assert [spec.describe() for spec in bundle.contract.inputs.values()] == ["uint8[?, 4]"]
    assert_computes({"pixels": pixels}, {"logits": pixels / 2 @ KERNEL * 1.5, "spare": np.cos(pixels / 2)})


def test_grafts_on_both_sides_and_compare(cli):
    flags = ["--graft=grafts.py:again", "--pre-graft=grafts.py:centred"]
    assert cli("freeze", "model.pb", "-o", "bundle", "--output=logits", *flags)[0] == 0
    assert_computes({"x": X}, {"logits": (X - 1) @ KERNEL * 1.5 + 2})
    assert cli("compare", "model.pb", "bundle", *flags)[0] == 0
    status, _, error = cli("compare", "model.pb", "bundle")
    assert status == 2 and "was built with --graft" in error


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"graft": "grafts.py:misspelt"}, r"(?s)in misspelt.*no tensor 'logit'. Did you mean 'logits'"),
        ({"graft": "grafts.py:raises"}, r"(?s)line 35, in raises.*line 32, in helper\s+return tf.reshape.*ValueError"),
        ({"graft": "grafts.py:raises_when_run"}, r"in raises_when_run\s+tf.debugging.assert_less"),
        ({"graft": "grafts.py:nothing"}, "must return a dict of tensors.*not NoneType"),
        ({"graft": "grafts.py:number"}, "'y' is int"),
        ({"graft": "grafts.py:clash"}, "returns 'x', which is already the name of an input"),
        ({"graft": "grafts.py:again", "graft_inputs": "logits=float32[2]"}, "'logits', which is already the name"),
        ({"graft": "grafts.py:again", "graft_params": "k=1"}, "unexpected keyword argument 'k'"),
        ({"graft": "grafts.py:agian"}, "Did you mean 'again'"),
        ({"graft": "gone.py:again"}, "gone.py does not exist"),
        ({"graft": "grafts.py"}, "neither FILE.py:FUNCTION nor yolo"),
        ({"graft": "grafts.py:again", "graft_inputs": "a=float[2]"}, "Did you mean 'float"),
        ({"graft_inputs": "a=float32[2]"}, "need --graft"),
        ({"pre_graft": "grafts.py:centred", "pre_graft_inputs": "x=float32[?,5]"}, r"takes float32\[\?, 4\]"),
        ({"pre_graft": "grafts.py:again", "pre_graft_inputs": "logits=float32[2]"}, "no input of the model"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_mistakes_are_named(keys, message):
    with pytest.raises(coldchain.UsageError, match=message):
        coldchain.freeze("model.pb", "bundle", coldchain.Recipe.of(outputs="logits", **keys))
    assert not Path("bundle").exists()


def test_the_reference_is_the_function_run_eagerly():
    with pytest.raises(coldchain.CheckFailed, match="the graft introduced the fault"):
        grafted(graft="grafts.py:two_faced")


def test_a_fault_that_the_graft_would_hide_is_caught_before_it(monkeypatch):
    from coldchain.compiler.stages import unoptimized

    def faulty(source, **options):
        frozen = freeze_source(source, **options)
        (factor,) = (node for node in frozen.graph.main if node.value is not None and node.value.size == 1)
        factor.value = factor.value * 1.01
        return frozen

    freeze_source = unoptimized.freeze_source
    monkeypatch.setattr(unoptimized, "freeze_source", faulty)
    with pytest.raises(coldchain.CheckFailed, match=r'(?s)output "logits".*freezing introduced'):
        grafted(graft="grafts.py:never")


def test_a_recipes_graft_is_in_the_key_and_the_provenance(services, in_process):
    uri, keys = register(services, tiny_keras()), set()
    for code, factor in (("*", 2), ("*", 3), ("+", 3)):
        Path("post.py").write_text(f'def f(tensors, k):\n    return {{"y": tensors["scores"] {code} k}}')
        Path("coldchain.toml").write_text(f'[models.tiny]\ngraft = "post.py:f"\ngraft_params = {{k = {factor}}}')
        record = load_settings().recipe("tiny").record()
        keys.add(json.dumps(record))
    exported = coldchain.export(uri)
    coldchain.pull(exported.uri, "pulled")
    assert len(keys) == 3
    assert record["graft"]["name"] == "f" and record["graft_params"] == {"k": 3}
    assert record["graft"]["sha256"] in Path("pulled/provenance.json").read_text()
    np.testing.assert_allclose(run_bundle("pulled", {"features": X})["y"], tiny_keras()(X) + 3, atol=1e-5)
    Path("post.py").write_text(Path("post.py").read_text() + " # changed")
    assert coldchain.export(uri).key != exported.key
