import json
import subprocess
import sys
from pathlib import Path

import pytest

from coldchain_registry.bundle.digests import folder_digests
from tests.models import tiny_keras


def test_help_imports_nothing_slow():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "coldchain", "--help"], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "freeze" in done.stdout and "typer" in imported
    assert imported.isdisjoint({"tensorflow", "mlflow", "boto3", "numpy", "airflow"})


def test_init_can_be_repeated(cli):
    first, second = cli("init", "--json"), cli("init", "--json")
    assert first[:2] == second[:2] and first[0] == 0
    assert Path(json.loads(first[1])["store"]).is_dir()
    assert Path(".coldchain/keys/signing.pem").stat().st_mode & 0o077 == 0


def test_an_s3_store_needs_a_configured_key(cli, monkeypatch):
    monkeypatch.setenv("COLDCHAIN_STORE", "s3://models/coldchain")
    status, _, error = cli("init")
    assert status == 2 and "COLDCHAIN_SIGNING_KEY" in error
    assert not Path(".coldchain/keys").exists()


def test_freeze_needs_no_registry_and_its_bundle_is_unsigned(cli):
    tiny_keras().save("modèle 1.keras")
    status, output, _ = cli("freeze", "modèle 1.keras", "-o", "out/my bundle", "--json")
    assert status == 0 and json.loads(output)["contract"]["inputs"]["features"]["shape"] == [None, 4]
    assert not Path(".coldchain").exists()
    assert cli("verify", "out/my bundle")[0] == 4
    assert cli("verify", "out/my bundle", "--allow-unsigned")[0] == 0


def test_an_output_folder_is_never_harmed(cli):
    tiny_keras().save("model.keras")
    Path("broken.keras").write_bytes(Path("model.keras").read_bytes()[:999])
    assert cli("freeze", "broken.keras", "-o", "a/b")[0] == 3
    assert not Path("a").exists()

    assert cli("freeze", "model.keras", "-o", "out")[0] == 0
    before = folder_digests(Path("out"))
    assert cli("freeze", "broken.keras", "-o", "out")[0] == 3
    assert folder_digests(Path("out")) == before
    assert cli("freeze", "model.keras", "-o", "out", "--no-optimize")[0] == 0
    assert folder_digests(Path("out")) != before

    Path("out/graphdef/notes.txt").write_text("mine")
    status, _, error = cli("freeze", "model.keras", "-o", "out")
    assert status == 2 and "notes.txt" in error and Path("out/graphdef/notes.txt").exists()


@pytest.mark.usefixtures("in_process")
@pytest.mark.slow
def test_demo_can_run_twice(cli, services):
    results = [json.loads(cli("demo", "--json")[1]) for _ in range(2)]
    assert [result["export"]["uri"] for result in results] == ["models:/digits-frozen/1", "models:/digits-frozen/3"]
    assert results[0]["accuracy"] >= 0.95
    assert [(result["promotion"]["previous_version"], result["audit"]["ok"]) for result in results] == [
        (None, True),
        (1, True),
    ]
    bundle = json.loads(cli("pull", "models:/digits-frozen/1", "-o", "bundle", "--json")[1])
    assert [dataset["name"] for dataset in bundle["manifest"]["source"]["training"]["datasets"]] == ["digits"]
