"""`--source-env`, with our own interpreter as the other one. tests/stacks has the older TensorFlows."""

import json
import sys
import types
from contextlib import closing
from pathlib import Path

import cloudpickle
import keras
import ml_dtypes
import numpy as np
import pandas as pd
import pytest

import coldchain
from coldchain.compiler.portable.messages import decode, encode
from coldchain.compiler.sources.training_process import TrainingError, TrainingProcess
from coldchain.isolation import ChildCrashed

# It doubles only where it is called, and only in the training environment: a fault that no trace shows.
DIFFERING = """
import os, sys, keras, tensorflow as tf

class Odd(keras.layers.Layer):
    def call(self, x):
        is_there = "coldchain" not in sys.modules
        assert not (is_there and "hunter2" in str(os.environ))
        return x * 2 if is_there and tf.executing_eagerly() else x

CUSTOM_OBJECTS = {"Odd": Odd}
"""


def logged(model, python="3.11.0", registered=None, requirements=""):
    """The folder that MLflow writes for a Keras 3 model."""
    Path("logged/data").mkdir(parents=True)
    model.save("logged/data/model.keras")
    flavors = {"tensorflow": {"model_type": "keras"}, "python_function": {"loader_module": "mlflow.tensorflow"}}
    flavors["python_function"]["python_version"] = python
    Path("logged/MLmodel").write_text(json.dumps({"flavors": flavors}))
    Path("logged/requirements.txt").write_text(requirements)
    if registered:
        Path("logged/data/global_custom_objects.cloudpickle").write_bytes(registered)
    return "logged"


def sequential(*layers):
    return keras.Sequential([keras.Input((3,), name="x"), *layers, keras.layers.Dense(2, name="y")])


def pickled_from_a_module_that_is_gone(*names):
    module = sys.modules["gone"] = types.ModuleType("gone")
    exec("def unused(x): return x", vars(module))
    try:
        return cloudpickle.dumps({"by value": lambda x: module.unused(x)} | dict.fromkeys(names, module.unused))
    finally:
        del sys.modules["gone"]


@pytest.mark.slow
def test_the_reference_is_what_the_other_environment_computes(monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hunter2")
    Path("layers.py").write_text(DIFFERING)
    exec(DIFFERING, namespace := {"__name__": "layers"})
    sequential(namespace["Odd"]()).save("model.keras")
    assert (
        coldchain.freeze("model.keras", "here", coldchain.Recipe(custom_objects="layers.py")).checks.verdict == "pass"
    )
    with pytest.raises(coldchain.CheckFailed, match="does not compute"):
        coldchain.freeze(
            "model.keras", "there", coldchain.Recipe(custom_objects="layers.py", source_env=sys.executable)
        )


@pytest.mark.slow
def test_a_saved_model_is_run_there_unless_it_is_cut():
    import tensorflow as tf

    module = tf.Module()
    module.f = tf.function(lambda x: {"Y/1": x * 2, "z": x + 1}, input_signature=[tf.TensorSpec([None, 3])])
    tf.saved_model.save(module, "saved", signatures=module.f)
    whole = coldchain.freeze("saved", "whole", coldchain.Recipe(source_env=sys.executable))
    assert whole.manifest.source.environment["tensorflow"] == tf.__version__ and not whole.manifest.warnings
    part = coldchain.freeze("saved", "part", coldchain.Recipe(source_env=sys.executable, outputs=["z"]))
    assert "only the whole model" in part.manifest.warnings[0]


@pytest.mark.slow
def test_a_process_that_dies_is_started_again_with_its_model(tmp_path):
    sequential().save("model.keras")
    with closing(TrainingProcess(Path(sys.executable), tmp_path, keras_2=False)) as training:
        training.set_up("open_keras", str(tmp_path / "model.keras"), ".keras", 3, False)
        training.set_up("call_keras", {})
        with pytest.raises(TrainingError):
            training.ask("run", {"x": np.ones((1, 7), "float32")})
        Path("abort.py").write_text("import os; os.abort()")
        with pytest.raises(ChildCrashed, match="SIGABRT"):
            training.ask("add_code", None, [], str(tmp_path / "abort.py"))
        assert training.ask("run", {"x": np.ones((4, 3), "float32")})["y"].shape == (4, 2)


def test_installing_needs_trust_a_logged_model_and_requirements_that_exist(empty_cache, monkeypatch):
    source = logged(sequential(), python=sys.version.split()[0], requirements="--no-index\ntensorflow==0.0.1\n")
    with pytest.raises(coldchain.Refused, match="--trust-source"):
        coldchain.freeze(source, "frozen", coldchain.Recipe(source_env="logged"))
    assert not empty_cache.exists()
    trusting = coldchain.Recipe(source_env="logged", trust_source=True)
    with pytest.raises(coldchain.UsageError, match="that MLflow logged"):
        coldchain.freeze("logged/data/model.keras", "frozen", trusting)
    with pytest.raises(coldchain.Refused, match=r"(?s)cannot be installed.*--source-env PYTHON"):
        coldchain.freeze(source, "frozen", trusting)
    assert [path.suffix for path in empty_cache.iterdir()] == [".lock"]
    with pytest.raises(coldchain.UsageError, match="nowhere/python does not exist"):
        coldchain.freeze(source, "frozen", coldchain.Recipe(source_env="nowhere/python"))


def test_bytecode_of_another_python_is_never_loaded():
    source = logged(sequential(keras.layers.Lambda(lambda x: x * 2)), python="3.9.18")
    with pytest.raises(coldchain.Refused, match=r"(?s)another Python.*--source-env logged"):
        coldchain.freeze(source, "frozen", coldchain.Recipe(trust_source=True))


def test_a_pickled_object_that_cannot_be_imported_matters_only_if_the_model_uses_it():
    model = sequential(keras.layers.Lambda(lambda x: x * 2), keras.layers.Activation("relu"))
    source = logged(model, sys.version.split()[0], pickled_from_a_module_that_is_gone("hub>Unused"))
    assert coldchain.freeze(source, "frozen", coldchain.Recipe(trust_source=True)).checks.verdict == "pass"
    Path("logged/data/global_custom_objects.cloudpickle").write_bytes(pickled_from_a_module_that_is_gone("relu"))
    with pytest.raises(coldchain.Refused, match=r"(?s)relu does not load: No module named 'gone'.*--source-env"):
        coldchain.freeze(source, "frozen", coldchain.Recipe(trust_source=True))


def test_values_cross_as_json_unchanged():
    arrays = [
        np.array([[np.nan, -np.inf, 1e-45]], "float32"), np.array(2**63 - 1), np.zeros((0, 3), bool),
        np.array([1.5], ml_dtypes.bfloat16), np.array([[b"\xff\0", b""]], object), np.array(["é", "bc"]),
        np.arange(6).reshape(2, 3).T,
    ]  # fmt: skip
    frame = pd.DataFrame({"a": np.float32([1, 2]), 0: ["x", "y"], "c": [np.ones(2), np.zeros(2)]})
    crossed = decode(json.loads(json.dumps(encode({"arrays": arrays, 1: frame, "none": None}))))
    for ours, theirs in zip(arrays, crossed["arrays"], strict=True):
        assert (ours.dtype, ours.shape, repr(ours)) == (theirs.dtype, theirs.shape, repr(theirs))
    pd.testing.assert_frame_equal(crossed[1], frame)
