"""What becomes of a target that is missing, refuses the model, crashes, hangs or writes a wrong file."""

import json
import shutil
import signal
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import coldchain
from coldchain.compiler.targets.onnx import writer as onnx_target
from coldchain.compiler.targets.tfjs import model_json
from coldchain.compiler.targets.worker import in_worker
from coldchain.config.job import Machine
from coldchain.config.requirements import TFJS_VERSION
from coldchain.config.targets import TARGETS
from coldchain.runtimes.tfjs.packages import tfjs_packages
from tests.compiler.targets.converting import case, written
from tests.models import normal
from tests.saving import save_tf2


def saved(function=lambda x: x @ normal(32, 16), shape=(None, 32)):
    return save_tf2(lambda x: {"y": function(x)}, [tf.TensorSpec(shape)])


def freeze(source, *targets, **recipe):
    return coldchain.freeze(source, "bundle", coldchain.Recipe(targets=targets, **recipe))


@pytest.fixture
def only_onnx_and_litert(monkeypatch):
    monkeypatch.setitem(TARGETS, "openvino", replace(TARGETS["openvino"], runtime_packages=["no-such-runtime"]))
    monkeypatch.setenv("PATH", "")


def test_a_named_target_that_lacks_an_op_exits_3_with_no_noise(cli):
    status, _, errors = cli("freeze", saved(tf.linalg.det, (None, 2, 2)), "-o", "bundle", "--target", "litert")
    assert (status, Path("bundle").exists()) == (3, False)
    assert "LiteRT lacks ops that the model uses: MatrixDeterminant" in errors
    assert "loc(" not in errors


def test_auto_leaves_out_each_target_with_its_reason(only_onnx_and_litert):
    manifest = freeze(saved(tf.linalg.det, (None, 2, 2)), "auto").manifest
    assert list(manifest.variants) == ["graphdef", "onnx"]
    assert sorted(path.name for path in Path("bundle").iterdir() if path.is_dir()) == ["graphdef", "onnx"]
    for name, reason in {"litert": "MatrixDeterminant", "openvino": "coldchain[openvino]", "tfjs": "nodejs"}.items():
        assert reason in manifest.skipped[name]


@pytest.mark.parametrize(("target", "advice"), [("openvino", "pip install"), ("tfjs", "Node.js")])
def test_a_named_target_that_is_not_installed_exits_2(cli, only_onnx_and_litert, target, advice):
    status, _, errors = cli("freeze", saved(), "-o", "bundle", "--target", target)
    assert status == 2
    assert advice in errors


def test_a_wrong_file_fails_when_named_and_is_left_out_of_auto(monkeypatch, only_onnx_and_litert):
    write = onnx_target.write

    def slightly_wrong(graph, *rest):
        graph = graph.copy()
        for node in graph.nodes():
            if node.value is not None and node.value.ndim == 2:
                node.value = node.value * np.float32(1.01)
        return write(graph, *rest)

    monkeypatch.setattr(onnx_target, "write", slightly_wrong)
    with pytest.raises(coldchain.CheckFailed, match=r"(?s)onnx variant does not compute.*convert stage"):
        freeze(saved(), "onnx")
    assert not Path("bundle").exists()
    np.savez("samples.npz", x=normal(16, 32))
    bundle = freeze("model", "auto", precisions=["float16"], samples="samples.npz")
    assert list(bundle.checks.variants) == ["graphdef", "litert", "litert-float16"]
    assert not list(Path("bundle").glob("onnx*"))


def test_a_file_that_its_runtime_cannot_run_is_a_refusal(cli, monkeypatch):
    write = onnx_target.write

    def for_other_sizes(graph, *rest):
        graph = graph.copy()
        for node in graph.nodes():
            if node.value is not None and node.value.tolist() == [-1, 4, 8]:
                node.value = np.int32([-1, 4, 997])
        return write(graph, *rest)

    monkeypatch.setattr(onnx_target, "write", for_other_sizes)
    source = saved(lambda x: tf.reduce_sum(tf.reshape(x, [-1, 4, 8]), 2))
    status, _, errors = cli("freeze", source, "-o", "bundle", "--target", "onnx")
    assert (status, Path("bundle").exists()) == (3, False)
    assert "a file was written, but it does not run on" in errors


def test_a_variant_that_declines_a_sample_is_refused(cli):
    source = save_tf2(lambda x: {"y": x + 1}, [tf.TensorSpec([None], tf.int64)])
    np.savez("samples.npz", x=[1, 2**40])
    status, _, errors = cli("freeze", source, "-o", "bundle", "--target", "tfjs", "--samples", "samples.npz")
    assert (status, Path("bundle").exists()) == (3, False)
    assert "holds 1099511627776, and it takes nothing above 2147483647" in errors


def test_a_precision_over_its_budget_is_left_out():
    np.savez("samples.npz", x=normal(16, 32))
    bundle = freeze(saved(), "onnx", precisions=["fp16", "int8"], samples="samples.npz", accuracy_budget=1e-3)
    assert list(bundle.manifest.variants) == ["graphdef", "onnx", "onnx-float16"]
    assert "the accuracy budget is 0.001" in bundle.manifest.skipped["onnx-int8"]
    assert not Path("bundle/onnx-int8").exists()


def test_a_precision_needs_different_samples_and_a_target_that_has_it():
    np.savez("samples.npz", x=normal(2, 32).repeat(8, 0))
    with pytest.raises(coldchain.Refused, match="there are 2"):
        freeze(saved(), "onnx", precisions=["int8"], samples="samples.npz")
    with pytest.raises(coldchain.UsageError, match="None of the targets comes in int8"):
        freeze("model", "tfjs", precisions=["int8"])


def test_an_unknown_rank_is_fixed_only_where_it_must_be_and_the_manifest_says_so():
    np.savez("samples.npz", x=normal(4, 3))
    variants = freeze(saved(tf.tanh, None), "onnx", "litert", samples="samples.npz").manifest.variants
    assert (variants["onnx"].input_shapes, variants["litert"].input_shapes) == ({}, {"x": (None, None)})
    assert 'Input "x" must be float32[?, ?]' in variants["litert"].notes[0]


def test_an_only_output_that_has_the_name_of_an_input_is_renamed_with_a_warning():
    bundle = freeze(save_tf2(lambda x: {"x": x * 2}, [tf.TensorSpec([None])]), "onnx")
    assert 'The output "x" is "x_output"' in bundle.manifest.warnings[0]
    assert coldchain.load("bundle", "onnx", allow_unsigned=True)([3])["x_output"].tolist() == [6]


def test_one_of_several_outputs_that_has_the_name_of_an_input_is_refused_with_a_way_out():
    source = save_tf2(lambda x: {"x": x * 2, "y": x + 1}, [tf.TensorSpec([None])])
    with pytest.raises(coldchain.Refused, match="--output x_output=x --output y=y"):
        freeze(source, "onnx")
    assert list(freeze(source, "onnx", outputs={"result": "x"}).contract.outputs) == ["result"]


def test_tfjs_weights_are_cut_into_shards(monkeypatch):
    monkeypatch.setattr(model_json, "SHARD_BYTES", 1001)
    file, _ = written(case(lambda x: x @ normal(32, 16), {"x": normal(1, 32)}), "tfjs")
    shards = json.loads(file.read_bytes())["weightsManifest"][0]["paths"]
    assert [file.with_name(name).stat().st_size for name in shards] == [1001, 1001, 46]


def test_tfjs_comes_from_a_named_folder_or_says_why_it_cannot(monkeypatch):
    installed = tfjs_packages(Machine())
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("cache").absolute()))
    monkeypatch.setattr(shutil, "which", lambda name: None)
    assert tfjs_packages(Machine(tfjs_packages=installed.parent)) == installed
    with pytest.raises(coldchain.UsageError, match=f"has no @tensorflow/tfjs-core {TFJS_VERSION}"):
        tfjs_packages(Machine(tfjs_packages=Path.cwd()))
    with pytest.raises(coldchain.UsageError, match=r"no npm.*set tfjs_packages"):
        tfjs_packages(Machine())


@pytest.mark.parametrize(
    ("call", "status", "cause"), [((signal.raise_signal, signal.SIGSEGV), 3, "SIGSEGV"), ((time.sleep, 60), 5, "limit")]
)
def test_a_converter_that_crashes_or_hangs_is_reported(cli, monkeypatch, own_worker, call, status, cause):
    machine = Machine(time_limit_seconds=1 if cause == "limit" else 100)
    monkeypatch.setattr(onnx_target, "write", lambda *_: in_worker(*call, what="The converter", machine=machine))
    found, _, errors = cli("freeze", saved(), "-o", "bundle", "--target", "onnx")
    assert (found, Path("bundle").exists()) == (status, False)
    assert cause in errors
    assert in_worker(abs, -1, what="The next call", machine=Machine()) == 1
