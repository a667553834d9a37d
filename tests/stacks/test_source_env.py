"""Models from older TensorFlows and other Pythons, with the environment that trained them as the reference."""

import logging
import subprocess
from pathlib import Path

import numpy as np
import pytest

import coldchain
from coldchain.compiler.sources.mlflow_model import MlflowModel
from coldchain.compiler.sources.training_environment import training_python
from coldchain_registry.bundle.digests import folder_digests
from tests.stacks.environments import OLD_MLFLOW_CLIENT, OLD_TENSORFLOW, environment

pytestmark = [pytest.mark.stacks, pytest.mark.usefixtures("empty_cache")]

STEPS = """
import tensorflow as tf
def plain(t): return {"x": t["x"] / 100}
def clipped(t): return {"x": tf.minimum(t["x"], 5000) / 100}
"""


def log_model(python, kind, *requirements):
    subprocess.run([python, Path(__file__).with_name("log_models.py"), kind, *requirements], check=True)
    feed = dict(np.load("answers.npz"))
    return feed, feed.pop("expected")


def answers(folder, feed):
    with coldchain.load(folder, "graphdef", allow_unsigned=True) as model:
        (result,) = model(feed).values()
    return result


@pytest.mark.parametrize(
    ("tensorflow", "python", "kind"),
    [("2.13.1", "3.8", "h5"), ("2.15.1", "3.10", "default"), ("2.18.1", "3.12", "default")],
)
def test_a_lambda_and_a_custom_layer_export_from_the_logged_environment(tensorflow, python, kind, caplog):
    packages = (f"tensorflow-cpu=={tensorflow}", OLD_MLFLOW_CLIENT[0], "pandas")
    interpreter = next(Path.home().glob(f".pyenv/versions/{python}.*/bin/python"), python)  # else uv fetches it
    feed, expected = log_model(environment("training", *packages, "setuptools<80", python=interpreter), kind, *packages)
    before = folder_digests(Path("logged"))
    if tensorflow != "2.15.1":  # whose SavedModel holds a graph, and no bytecode that must be loaded
        with pytest.raises(coldchain.Refused, match=r"(?s)another Python.*--source-env logged"):
            coldchain.freeze("logged", "frozen", coldchain.Recipe(trust_source=True))

    recipe = coldchain.Recipe(source_env="logged", trust_source=True)
    bundle = coldchain.freeze("logged", "frozen", recipe)
    assert bundle.checks.verdict == "pass" and list(bundle.contract.outputs) == ["risk"]
    np.testing.assert_allclose(answers("frozen", feed), expected, atol=1e-5)
    theirs = bundle.manifest.source.environment
    assert (theirs["python"], theirs["tensorflow-cpu"]) == (python, tensorflow)
    assert f"tensorflow-cpu {tensorflow}" in (bundle.folder / "report.html").read_text()
    assert folder_digests(Path("logged")) == before

    with caplog.at_level(logging.INFO, "coldchain"):
        caplog.clear()
        assert training_python(recipe, MlflowModel.at(Path("logged"))).exists()
    assert "Making" not in caplog.text


def test_a_wrapper_is_held_to_its_predict_in_an_interpreter_that_exists():
    python = environment("training", *OLD_TENSORFLOW)
    feed, expected = log_model(python, "wrapper", *OLD_TENSORFLOW)
    Path("steps.py").write_text(STEPS)
    keys = {"source_env": python, "trust_source": True}
    with pytest.raises(coldchain.CheckFailed, match="predict of its wrapper"):
        coldchain.freeze("logged", "frozen", coldchain.Recipe(pre_graft="steps.py:plain", **keys))
    bundle = coldchain.freeze("logged", "frozen", coldchain.Recipe(pre_graft="steps.py:clipped", **keys))
    np.testing.assert_allclose(answers("frozen", feed), expected, atol=1e-5)
    assert bundle.manifest.toolchain["source tensorflow-cpu"] == "2.15.1"
