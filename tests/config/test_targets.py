"""A target is one folder, one runtime file and one row."""

import os
import shutil
from pathlib import Path

import mlflow
import numpy as np
import pytest
import tensorflow as tf

import coldchain
from coldchain.compiler.targets.onnx.quantizer import quantize_file
from coldchain.config.targets import TARGETS, Target
from coldchain.workflows.mlflow_model import write_mlflow_model
from tests.models import normal
from tests.saving import save_tf2

TOY = Target("matrix.npy", "tests.config.toy", "tests.config.toy_runtime:open_toy", ("numpy",), precisions=("float16",))


@pytest.fixture
def toy(monkeypatch, own_worker):
    """The row, here and in the child that checks the variants."""
    monkeypatch.setitem(TARGETS, "toy", TOY)
    Path("sitecustomize.py").write_text(f"from coldchain.config.targets import *\nTARGETS['toy'] = {TOY!r}")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(Path.cwd()), str(Path(__file__).parents[2])]))


def test_a_toy_target_is_written_checked_timed_loaded_and_served(toy):
    rows, matrix = normal(16, 3), normal(3, 2, seed=1)
    np.savez("samples.npz", x=rows)
    source = save_tf2(lambda x: {"y": x @ matrix}, [tf.TensorSpec([None, 3])])
    recipe = coldchain.Recipe(targets=["toy"], precisions=["float16"], samples="samples.npz")
    bundle = coldchain.freeze(source, "bundle", recipe)
    verdicts = {name: check.verdict for name, check in bundle.checks.variants.items()}
    assert verdicts == {"graphdef": "pass", "toy": "pass", "toy-float16": "approximate"}
    assert bundle.manifest.variants["toy"].timing.p50_ms > 0
    assert np.array_equal(coldchain.load("bundle", "toy", allow_unsigned=True)(rows)["y"], rows @ matrix)
    assert {item.subject: item.detail for item in coldchain.doctor()}["toy"] == f"numpy {np.__version__}"

    write_mlflow_model(shutil.copytree("bundle", Path("served")), bundle.manifest)
    served = mlflow.pyfunc.load_model("served", model_config={"variant": "toy"})
    assert np.array_equal(served.predict({"x": rows})["y"], rows @ matrix)


def test_an_unknown_precision_is_an_error():
    with pytest.raises(coldchain.UsageError, match="no precision 'int4'"):
        coldchain.Recipe.of(targets=["onnx"], precisions=["int4"])
    with pytest.raises(coldchain.UsageError, match="no precision 'int4'"):
        quantize_file("model.onnx", "int4.onnx", "calibration.npz", "int4", {}, None)
