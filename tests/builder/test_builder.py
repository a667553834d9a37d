"""A builder that is another interpreter. `make test-install` has a real one made from coldchain-skinny."""

import json
import logging
import subprocess
import sys
import sysconfig
import threading
import tomllib
import venv
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement

import coldchain
from coldchain.builder.interpreter import PINS
from coldchain.config.settings import load_settings
from coldchain.isolation.environments import cached_environment, uv
from coldchain.workflows import handover
from tests.compiler.sources.wrapping import network

ROOT = Path(__file__).parents[2]


def other_builder(monkeypatch, *, ours=True, broken=None, **versions):
    """An environment that sees our packages, unless not `ours`, and says that it has these versions of some."""
    venv.create("other", symlinks=True, clear=True)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": "other"}))
    if ours:
        (site / "ours.pth").write_text(f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})\n")
    for name, version in versions.items():
        (site / f"{name}-{version}.dist-info").mkdir()
        (site / f"{name}-{version}.dist-info/METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
    if broken:
        (site / f"{broken}.py").write_text("import a_part_that_is_missing")
    monkeypatch.setenv("COLDCHAIN_BUILDER", "other/bin/python")


def builder_diagnosis():
    return next(item for item in coldchain.doctor() if item.subject == "builder")


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (None, "nowhere/python does not exist"),
        ({"ours": False}, "has no Coldchain"),
        ({"coldchain": "0.1.0"}, "has Coldchain 0.1.0, and this is"),
        ({"broken": "tensorflow"}, "a_part_that_is_missing"),
        ({"broken": "pydantic"}, "a_part_that_is_missing"),
    ],
)
def test_a_builder_that_does_not_work_is_named(fault, words, monkeypatch, cli):
    monkeypatch.setenv("COLDCHAIN_BUILDER", "nowhere/python")
    if fault:
        other_builder(monkeypatch, **fault)
    status, _, error = cli("freeze", "model.keras", "-o", "frozen")
    assert status == 2 and words in error and "builder" in error
    diagnosis = builder_diagnosis()
    assert (diagnosis.state, diagnosis.status) == ("broken", 2) and words in diagnosis.detail


def test_a_program_that_is_no_python_is_named(monkeypatch):
    monkeypatch.setenv("COLDCHAIN_BUILDER", "true")
    assert "is not a working Python" in builder_diagnosis().detail


def test_the_export_key_holds_the_toolchain_of_the_builder(shop, monkeypatch):
    uri = shop.source()
    here = handover.pull(shop.services, uri).key
    keys = []
    for versions in ({}, {"keras": "3.99"}):
        other_builder(monkeypatch, **versions)
        keys.append(handover.pull(type(shop.services)(), uri).key)
    assert keys[0] == here != keys[1]


@pytest.mark.slow
def test_freeze_inspect_and_compare_run_there(monkeypatch):
    other_builder(monkeypatch, keras="3.99")
    assert coldchain.freeze(network(), "frozen").manifest.toolchain["keras"] == "3.99"
    assert coldchain.inspect("net.keras").parameters == 6
    assert coldchain.compare("net.keras", "frozen").verdict == "pass"
    assert builder_diagnosis().state == "ok"


def test_interpreters_in_a_settings_file_start_at_its_folder(tmp_path):
    Path("team").mkdir()
    Path("team/a.toml").write_text('builder = "env/bin/python"\nmodels.m.source_env = "../old/python"')
    Path("team/b.toml").write_text('builder = "auto"\nmodels.m.source_env = "logged"')
    a, b = load_settings("team/a.toml"), load_settings("team/b.toml")
    assert (a.builder, a.recipe("m").source_env) == (
        f"{tmp_path}/team/env/bin/python",
        f"{tmp_path}/team/../old/python",
    )
    assert (b.builder, b.recipe("m").source_env) == ("auto", "logged")


def test_an_environment_is_made_once_and_again_if_that_was_cut_short(empty_cache, caplog):
    made = []

    def make(folder):
        assert not folder.exists()
        made.append(folder)
        uv("venv", "--python", sys.executable, folder, folder=folder.parent)
        if len(made) == 1:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cached_environment("x", "it", make)
    racers = [threading.Thread(target=cached_environment, args=("x", "it", make)) for _ in range(4)]
    with caplog.at_level(logging.INFO, "coldchain"):
        for step in (threading.Thread.start, threading.Thread.join):
            list(map(step, racers))
    assert len(made) == 2 and caplog.text.count("Making it") == 1
    assert subprocess.run([cached_environment("x", "it", make), "-c", ""]).returncode == 0 and len(made) == 2


def test_a_builder_that_cannot_be_fetched_is_a_temporary_failure(empty_cache, monkeypatch, cli):
    monkeypatch.setenv("COLDCHAIN_BUILDER", "auto")
    monkeypatch.setenv("UV_OFFLINE", "1")
    monkeypatch.setenv("UV_CACHE_DIR", "no-downloads")
    status, output, _ = cli("freeze", "model.keras", "-o", "frozen", "--json")
    assert status == 5 and "Cannot make the builder" in json.loads(output)["error"]
    assert not [path for path in empty_cache.glob("builder-*") if path.is_dir()]


def test_the_two_packages_and_the_builders_pins_agree():
    full, skinny = (tomllib.loads((ROOT / name / "pyproject.toml").read_text())["project"] for name in ("", "skinny"))
    assert full["version"] == skinny["version"] == metadata.version("coldchain")
    only_skinny = {Requirement(item).name for item in set(skinny["dependencies"]) - set(full["dependencies"])}
    assert only_skinny == {"mlflow-skinny", "sqlalchemy", "alembic", "ml-dtypes", "numpy"}
    for extra, packages in skinny["optional-dependencies"].items():
        assert set(packages) <= set(full["optional-dependencies"][extra])
    pins, tested = (
        {line.split()[0] for line in file.read_text().splitlines()} for file in (PINS, ROOT / "constraints.txt")
    )
    assert pins <= tested, "Run make constraints"
    extras = (item for name in ("onnx", "litert", "openvino") for item in full["optional-dependencies"][name])
    assert {Requirement(item).name for item in [*full["dependencies"], *extras]} <= {Requirement(p).name for p in pins}
