"""One small model through `--target auto` with every precision, and all that can be done with the bundle."""

import http.server
import json
import re
import shutil
import subprocess
import sys
import threading
from dataclasses import replace
from functools import partial
from pathlib import Path

import keras
import numpy as np
import pytest

import coldchain
from coldchain.cli.summaries import bundle_summary
from coldchain.compiler.probe_file import read_probes, write_probes
from coldchain.config.job import Machine
from coldchain.config.settings import Settings
from coldchain.config.targets import TARGETS
from coldchain.runtimes.model import open_model
from coldchain.runtimes.openvino import import_openvino
from coldchain.runtimes.tfjs.packages import tfjs_packages
from coldchain.runtimes.variants import by_speed
from coldchain.workflows.mlflow_model import write_mlflow_model
from coldchain.workflows.replay import replaying
from coldchain_registry.bundle.folders import bundle_folder
from tests.models import normal, register, tiny_keras

FULL = ["graphdef", "onnx", "litert", "openvino", "tfjs", "savedmodel"]
IN_PYTHON = [name for name in FULL if name != "tfjs"]
ROWS = normal(5, 64, seed=9)
DOCS = (Path(__file__).parents[3] / "docs" / "targets.md").read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The bundle, and the source's scores for ROWS."""
    folder = tmp_path_factory.mktemp("variants")
    keras.utils.set_random_seed(0)
    features = keras.Input((64,), name="features")
    model = keras.Model(features, keras.layers.Dense(3, name="scores")(keras.layers.Dense(128, "gelu")(features)))
    model.save(folder / "model.keras")
    np.savez(folder / "samples.npz", features=normal(64, 64))
    recipe = coldchain.Recipe(
        targets=["auto", "savedmodel"],
        precisions=["float16", "int8-dynamic", "int8"],
        samples=folder / "samples.npz",
        accuracy_budget=0.2,
        batch_size=4,
    )
    return coldchain.freeze(folder / "model.keras", folder / "frozen", recipe), model(ROWS).numpy()


@pytest.fixture
def bundle(built):
    shutil.copytree(built[0].folder, "frozen")
    return built[0]


@pytest.fixture
def expected(built):
    return pytest.approx(built[1], abs=1e-5)


def test_auto_times_every_variant_and_names_the_fastest_exact_one(bundle):
    manifest = bundle.manifest
    assert not manifest.skipped
    assert [name for name, variant in manifest.variants.items() if variant.precision == "float32"] == FULL
    for variant in manifest.variants.values():
        assert (variant.timing.batch_size, variant.timing.threads) == (4, 1)
        assert 0 < variant.timing.p50_ms <= variant.timing.p95_ms
    assert manifest.fastest == min(IN_PYTHON, key=lambda name: manifest.variants[name].timing.p50_ms)
    assert "logical cores" in manifest.hardware
    assert f"{manifest.fastest}, at batch 4 on 1 thread" in bundle_summary("", bundle)


def test_neither_tfjs_nor_a_lower_precision_is_ever_the_fastest(bundle):
    variants = dict(bundle.manifest.variants)
    for name in ("tfjs", "onnx-int8"):
        timing = variants[name].timing.model_copy(update={"p50_ms": 0})
        variants[name] = variants[name].model_copy(update={"timing": timing})
    assert sorted(by_speed(variants)) == sorted(IN_PYTHON)


def test_a_lower_precision_is_smaller_and_only_approximate(bundle):
    lower = {name: variant for name, variant in bundle.manifest.variants.items() if name not in FULL}
    assert len(lower) == 10
    for name, variant in lower.items():
        check = bundle.checks.variants[name]
        assert check.verdict == "approximate"
        assert "32 held-out samples" in check.outputs["scores"].reason
        assert 1e-5 < check.outputs["scores"].scaled_error <= 0.2
        assert variant.size_bytes < bundle.manifest.variants[variant.target].size_bytes
    assert {bundle.checks.variants[name].verdict for name in FULL} == {bundle.checks.verdict} == {"pass"}


def negate_what_is_stored(bundle):
    kept = Path("frozen/probes-onnx-int8.npz")
    probes = list(read_probes(kept, bundle.contract.model_copy(update={"inputs": {}})))
    write_probes(kept, (replace(probe, outputs={"scores": -probe.outputs["scores"]}) for probe in probes))


def test_a_replay_holds_a_lower_precision_to_what_it_gave_when_it_was_checked(bundle):
    negate_what_is_stored(bundle)
    with replaying(Settings().machine()) as replay:
        count, remarks = replay(Path("frozen").absolute(), "the export")
    assert count == 16
    assert [item.detail.partition(":")[0] for item in remarks] == [
        "onnx-int8 does not give the outputs that were stored"
    ]


def test_a_bundle_with_every_variant_can_be_replaced(bundle):
    with bundle_folder(Path("frozen")) as fresh:
        (fresh / "new").touch()
    assert [path.name for path in Path("frozen").iterdir()] == ["new"]


@pytest.mark.parametrize("variant", FULL)
def test_load_runs_any_variant_by_name(bundle, expected, variant):
    with coldchain.load("frozen", variant, allow_unsigned=True) as model:
        assert model(features=ROWS)["scores"] == expected
        assert model(ROWS[:2].tolist())["scores"].shape == (2, 3)


def test_load_passes_over_a_runtime_that_is_not_installed(bundle, monkeypatch):
    first, second, *_ = by_speed(bundle.manifest.variants)
    assert coldchain.load("frozen", allow_unsigned=True).variant == first
    monkeypatch.setitem(TARGETS, first, replace(TARGETS[first], runtime_packages=["no-such-runtime"]))
    assert coldchain.load("frozen", allow_unsigned=True).variant == second
    with pytest.raises(coldchain.UsageError, match="pip install"):
        coldchain.load("frozen", first, allow_unsigned=True)


def preferring(bundle, *names, **changes):
    """Make `names` the fastest variants, and apply `changes` to the first."""
    variants = dict(bundle.manifest.variants)
    for name, variant in variants.items():
        timing = variant.timing.model_copy(update={"p50_ms": names.index(name) if name in names else 100})
        variants[name] = variant.model_copy(update={"timing": timing} | (changes if name == names[0] else {}))
    manifest = bundle.manifest.model_copy(update={"variants": variants})
    manifest.write(Path("frozen"))
    return bundle.model_copy(update={"folder": Path("frozen"), "manifest": manifest})


def test_a_lower_precision_is_loaded_only_where_that_is_allowed(bundle, expected):
    changed = preferring(bundle, "onnx-int8")
    assert open_model(changed, None, Machine(), 1)(ROWS)["scores"] == expected
    model = open_model(changed, None, Machine(), 1, approximate=True)
    assert (model.variant, model.passed_over) == ("onnx-int8", {})
    assert model(ROWS)["scores"] != expected
    assert model(ROWS)["scores"] == pytest.approx(expected.expected, abs=0.2)


def test_an_older_processor_falls_back_on_float32_and_says_why(bundle, expected, monkeypatch, caplog):
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "AVX2")
    model = open_model(preferring(bundle, "onnx-int8", instructions=["vnni"]), None, Machine(), 1, approximate=True)
    assert model(ROWS)["scores"] == expected
    assert "a processor with vnni" in model.passed_over["onnx-int8"]
    assert "in float32, since no lower precision suits this machine" in caplog.text


def test_a_variant_that_gives_other_outputs_here_is_passed_over_for_the_next(bundle):
    negate_what_is_stored(bundle)
    model = open_model(preferring(bundle, "onnx-int8", "litert-int8"), None, Machine(), 1, approximate=True)
    assert model.variant == "litert-int8"
    assert "differs here from the stored one" in model.passed_over["onnx-int8"]


def test_mlflow_serves_a_lower_precision_only_where_that_is_allowed(bundle, expected, monkeypatch):
    import mlflow

    def scores(**config):
        return mlflow.pyfunc.load_model("frozen", model_config=config or None).predict({"features": ROWS})["scores"]

    write_mlflow_model(Path("frozen"), preferring(bundle, "onnx-int8", instructions=["vnni"]).manifest)
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "AVX2")
    assert scores(approximate=True) == expected
    preferring(bundle, "onnx-int8")
    assert scores() == expected
    assert scores(approximate=True).tolist() == scores(variant="onnx-int8").tolist() != expected.expected.tolist()


def test_a_lower_precision_says_what_it_needs_of_its_runtime(bundle):
    variants = bundle.manifest.variants
    assert variants["onnx"].needs == ["ONNX opset 18"]
    assert all(variants[name].needs for name in ("litert-int8-dynamic", "openvino-int8"))


def test_load_refuses_what_is_unsigned_changed_or_misnamed(bundle):
    with pytest.raises(coldchain.VerificationFailed):
        coldchain.load("frozen")
    with pytest.raises(coldchain.UsageError, match="Did you mean 'onnx'"):
        coldchain.load("frozen", "onxx", allow_unsigned=True)
    shutil.copy("frozen/onnx-int8/model.onnx", "frozen/onnx/model.onnx")
    with pytest.raises(coldchain.VerificationFailed, match=r"onnx/model\.onnx"):
        coldchain.load("frozen", "onnx", allow_unsigned=True)


@pytest.mark.parametrize("feed", [{"x": ROWS}, {"features": ROWS[0]}, {"features": ROWS[:, 1:]}, {"features": "text"}])
def test_a_loaded_model_refuses_a_wrong_input(bundle, feed):
    with pytest.raises(coldchain.UsageError, match="features"):
        coldchain.load("frozen", "litert", allow_unsigned=True)(feed)


def test_load_takes_a_signed_export_by_its_uri(services, in_process):
    source, rows = tiny_keras(), normal(2, 4)
    exported = coldchain.export(register(services, source))
    with coldchain.load(exported.uri) as model:
        assert model(rows)["scores"] == pytest.approx(source(rows).numpy(), abs=1e-5)


def test_load_imports_no_tensorflow_for_the_other_runtimes(bundle):
    script = """import sys, coldchain
for name in ("onnx", "litert", "openvino", "tfjs"):
    with coldchain.load("frozen", name, allow_unsigned=True) as model:
        model([[0] * 64])
print([name for name in ("tensorflow", "openvino_telemetry") if sys.modules.get(name)])"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "[]\n"


def test_mlflow_serves_the_variant_that_it_is_told_to(bundle, expected, monkeypatch):
    import mlflow

    def scores(**config):
        return mlflow.pyfunc.load_model("frozen", model_config=config or None).predict({"features": ROWS})["scores"]

    write_mlflow_model(Path("frozen"), bundle.manifest)
    assert scores() == expected
    assert scores(variant="fastest") == expected
    rough = coldchain.load("frozen", "onnx-int8", allow_unsigned=True)
    assert (
        scores(variant="onnx-int8").tolist()
        == rough({"features": ROWS})["scores"].tolist()
        != expected.expected.tolist()
    )
    monkeypatch.setenv("COLDCHAIN_VARIANT", "tfjs")
    with pytest.raises(ValueError, match="not 'tfjs'"):
        scores()


@pytest.mark.parametrize("number", range(5))
def test_each_python_snippet_in_the_docs_gives_the_scores(bundle, expected, number):
    import_openvino()  # with its telemetry off
    snippets = re.findall(r"(?s)```python\n(.*?)```", DOCS)
    assert len(snippets) == 5
    exec(snippets[number], names := {"rows": ROWS})
    assert names["scores"] == expected


def test_the_javascript_snippet_gives_the_scores_in_chromium(bundle, expected, chromium):
    (snippet,) = re.findall(r"(?s)```js\n(.*?)```", DOCS)
    parts = ("core", "converter", "backend-cpu")
    for part in parts:
        shutil.copy(tfjs_packages(Machine()) / f"@tensorflow/tfjs-{part}/dist/tf-{part}.min.js", f"{part}.js")
    scripts = "".join(f'<script src="{part}.js"></script>' for part in parts)
    code = f"const rows = {ROWS.tolist()};\n{snippet}\ndocument.title = JSON.stringify(scores);"
    Path("index.html").write_text(f'<title></title>{scripts}<script type="module">{code}</script>')
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=Path.cwd())
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            page = chromium(f"http://127.0.0.1:{server.server_port}/", "--virtual-time-budget=60000")
        finally:
            server.shutdown()
    assert np.array(json.loads(re.search("<title>(.*?)</title>", page)[1])) == expected
