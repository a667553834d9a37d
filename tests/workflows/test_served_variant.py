"""The recipe key `serve`."""

from pathlib import Path

import mlflow
import numpy as np
import pytest
import tensorflow as tf

import coldchain
from coldchain.workflows.mlflow_model import write_mlflow_model
from tests.compiler.sources.wrapping import W, X, network
from tests.models import normal
from tests.saving import save_tf2


def test_mlflow_serves_it_and_requires_only_its_runtime():
    bundle = coldchain.freeze(network(), "frozen", coldchain.Recipe(targets=["onnx", "litert"], serve="ONNX"))
    write_mlflow_model(bundle.folder, bundle.manifest)
    names = [line.partition("==")[0] for line in Path("frozen/requirements.txt").read_text().split()]
    assert names == ["mlflow", "numpy", "onnxruntime"]
    Path("frozen/graphdef/model.pb").unlink()
    np.testing.assert_allclose(mlflow.pyfunc.load_model("frozen").predict({"x": X})["y"], X @ W, atol=1e-6)


def test_it_must_be_a_variant_that_is_written():
    with pytest.raises(coldchain.UsageError, match="Did you mean 'onnx'"):
        coldchain.Recipe(serve="onx")
    with pytest.raises(coldchain.UsageError, match="Add --target onnx and --precision int8"):
        coldchain.freeze(network(), "frozen", coldchain.Recipe(serve="onnx-int8"))
    keys = {"targets": ["onnx"], "precisions": ["float16"], "accuracy_budget": 1e-9, "samples": "rows.npy"}
    np.save("rows.npy", normal(16, 64))
    wide = save_tf2(lambda x: {"y": x @ normal(64, 64)}, [tf.TensorSpec([None, 64])])
    with pytest.raises(coldchain.Refused, match="serves onnx-float16, which was left out"):
        coldchain.freeze(wide, "frozen", coldchain.Recipe(serve="onnx-float16", **keys))
