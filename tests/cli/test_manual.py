"""The README's commands and snippets work as written, and the manual names what exists."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import coldchain
from coldchain.cli.recipe_flags import RECIPE_FLAGS
from coldchain.config.settings import Settings
from tests.models import normal, register, tiny_keras

ROOT = Path(__file__).parents[2]
README = (ROOT / "README.md").read_text(encoding="utf-8")
PAGES = sorted(ROOT.glob("docs/*.md"))


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", README, re.DOTALL)


def shape_of(text):
    """Lines without the figures, digests and paths that differ from run to run."""
    return [re.sub(r"\S*[\d/]\S*|(?<=fastest ) *\w+", "#", line).split() for line in text.splitlines()]


@pytest.mark.usefixtures("in_process", "services")
def test_the_excerpt_is_what_the_commands_print_after_the_demo(cli):
    status, output, _ = cli("demo")
    assert status == 0 and re.search(
        r"frozen/2 is kept out.*\n.*accuracy 9.*\n +evaluation +accuracy is 0.[78]", output
    )
    assert "ink=faint" in Path(".coldchain/digits-record.html").read_text(encoding="utf-8")
    commands = re.findall(r"^\$ coldchain (.*)\n([^$]*)", blocks("console")[1], re.MULTILINE)
    assert len(commands) == 2
    for command, shown in commands:
        status, output, _ = cli(*shlex.split(command))
        assert status == 0 and shape_of(output) == shape_of(shown)


@pytest.mark.usefixtures("in_process")
def test_using_it_on_your_own_model(cli, services):
    model, features = tiny_keras(), normal(5, 4)
    model.save("model.keras")
    np.savez("inputs.npz", features=features)
    register(services, model, "churn")
    for line in blocks("sh")[0].splitlines():
        status, _, error = cli(*shlex.split(line)[1:])
        assert status == 0, error
    exec(blocks("python")[0], names := {})
    np.testing.assert_allclose(names["outputs"]["scores"], model(features), atol=1e-5)


def test_the_airflow_snippet_has_the_five_stages(monkeypatch, tmp_path):
    monkeypatch.setenv("AIRFLOW_HOME", str(tmp_path))
    Path("snippet.py").write_text(blocks("python")[1] + "print(*export_churn().task_ids)")
    done = subprocess.run([sys.executable, "snippet.py"], capture_output=True, text=True, check=True)
    tasks = [name.rpartition(".")[2] for name in done.stdout.splitlines()[-1].split()]
    assert tasks == ["pull", "freeze", "convert", "check", "publish"]


def test_every_link_leads_to_a_file_and_every_page_is_listed():
    for page in [ROOT / "README.md", *PAGES]:
        for target in re.findall(r"\]\(([^)#:]+)[#)]", page.read_text(encoding="utf-8")):
            assert (page.parent / target).is_file(), f"{page.name} links to {target}"
    assert all(f"(docs/{page.name})" in README for page in PAGES)


def test_every_setting_and_recipe_key_is_documented():
    page = (ROOT / "docs/settings.md").read_text(encoding="utf-8")
    keys = {*Settings.model_fields, *coldchain.Recipe.model_fields} - {"models"}
    assert [key for key in keys if not re.search(rf"`{key}\b", page)] == []
    assert set(coldchain.Recipe.model_fields) == {name.removeprefix("no_") for name in RECIPE_FLAGS}
