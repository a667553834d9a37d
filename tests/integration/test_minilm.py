"""Pretrained MiniLM, logged from TensorFlow 2.15: every variant gives the trained model's embeddings."""

import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

import coldchain
from tests.stacks.environments import OLD_TENSORFLOW, environment

pytestmark = pytest.mark.integration

TARGETS = ("onnx", "litert", "openvino", "tfjs")


def test_every_variant_of_minilm_gives_the_trained_embeddings(tmp_path, monkeypatch):
    python = environment("minilm", *OLD_TENSORFLOW, "transformers==4.49.0")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "mlruns").as_uri())
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    script = Path(__file__).with_name("log_minilm.py")
    subprocess.run([python, script, os.environ["MLFLOW_TRACKING_URI"], tmp_path], check=True)

    export = coldchain.export("models:/minilm/1", coldchain.Recipe(targets=TARGETS, samples="samples.npz"))
    assert export.verdict == "pass"
    bundle = coldchain.pull(export.uri, "bundle")
    ops = [node.op_type for node in onnx.load(bundle.folder / "onnx/model.onnx").graph.node]
    assert ops.count("LayerNormalization") == 13
    for variant in ("graphdef", *TARGETS):
        with coldchain.load(export.uri, variant) as model:
            assert not model.manifest.warnings
            for file in ("unseen_0.npz", "unseen_1.npz"):
                feed = dict(np.load(file))
                expected = feed.pop("embedding")
                np.testing.assert_allclose(model(feed)["embedding"], expected, atol=1e-5, err_msg=variant)
