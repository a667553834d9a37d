"""A variant is left out only for what is true of the model, and never for the state of the machine."""

import os
import signal
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import coldchain
from coldchain.compiler.checks.compare.judge import judge
from coldchain.compiler.probe_file import Probe
from coldchain.compiler.stages import check
from coldchain.compiler.targets.onnx import writer as onnx_target
from coldchain.config.job import Machine
from coldchain.config.recipe import Recipe
from coldchain.isolation import run_isolated
from coldchain.runtimes.tfjs import open_tfjs
from coldchain_registry.bundle import Contract, TensorSpec
from tests.models import normal, refusing_port
from tests.saving import save_tf2


def freeze(*targets, **recipe):
    np.savez("samples.npz", x=normal(16, 32))
    source = save_tf2(lambda x: {"y": x @ normal(32, 16)}, [tf.TensorSpec([None, 32])])
    return coldchain.freeze(source, "bundle", Recipe(targets=targets, samples="samples.npz", **recipe))


def out_of_memory(*_, **__):
    """A child of its own is killed, since the shared one would have to import TensorFlow again."""
    run_isolated(signal.raise_signal, signal.SIGKILL, what="The worker", seconds=60)


@pytest.mark.parametrize(
    ("module", "step", "targets", "precisions"),
    [
        (onnx_target, "write", "auto", []),
        (onnx_target, "quantize", "onnx", ["int8"]),
        (check, "judge_in_bundle", "auto", []),
    ],
)
def test_a_lack_of_memory_is_never_skipped(monkeypatch, module, step, targets, precisions):
    monkeypatch.setattr(Recipe, "wanted_targets", lambda _: ["onnx"])
    monkeypatch.setattr(module, step, out_of_memory)
    with pytest.raises(coldchain.Unavailable, match="memory"):
        freeze(targets, precisions=precisions)
    assert not Path("bundle").exists()


def test_a_failed_npm_install_is_never_skipped(monkeypatch):
    monkeypatch.setattr(Recipe, "wanted_targets", lambda _: ["tfjs"])
    with refusing_port() as port:
        monkeypatch.setenv("XDG_CACHE_HOME", str(Path("cache").absolute()))
        for name, value in {"registry": f"http://127.0.0.1:{port}", "cache": "npm", "offline": "true"}.items():
            monkeypatch.delenv(f"NPM_CONFIG_{name.upper()}", raising=False)
            monkeypatch.setenv(f"npm_config_{name}", value)
        with pytest.raises(coldchain.Unavailable, match="npm could not install"):
            freeze("auto")


def test_a_runtime_that_runs_out_of_memory_gives_no_verdict(monkeypatch):
    contract = Contract(inputs={}, outputs={"y": TensorSpec(tensor="y:0", dtype="float32", shape=None)})
    with pytest.raises(coldchain.Unavailable, match="memory"):
        judge(lambda _: {"y": tf.fill([1 << 28, 1 << 28], 1.0)}, [Probe("synthetic", {}, {})], contract)
    Path("node").write_text("#!/bin/sh\nkill -KILL $$\n")
    Path("node").chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path.cwd()}:{os.environ['PATH']}")
    loading = open_tfjs(Path("m"), contract.model_dump(), {"machine": Machine()})
    with pytest.raises(coldchain.Unavailable, match="Node was killed"), loading:
        pass


def test_a_failed_timing_is_a_warning(monkeypatch):
    monkeypatch.setattr(check, "in_worker", out_of_memory)
    bundle = freeze("onnx")
    assert (bundle.checks.verdict, list(bundle.checks.variants)) == ("pass", ["graphdef", "onnx"])
    assert "no timings" in bundle.manifest.warnings[0] and bundle.manifest.variants["onnx"].timing is None
