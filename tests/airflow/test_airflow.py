import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import coldchain

DAGS = Path(__file__).parents[2] / "dags"


@pytest.mark.slow
def test_the_provider_the_operator_and_the_trigger(tmp_path):
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        f"--basetemp={tmp_path / 'tmp'}",
        Path(__file__).with_name("inside.py"),
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_the_dags_parse_lightly_and_one_trains_and_publishes_with_a_second_target(s3_services, tmp_path):
    (recipes := tmp_path / "recipes.toml").write_text('[models.digits]\ntargets = ["onnx"]\n')
    environment = os.environ | {
        "COLDCHAIN_HOME": str(s3_services.home),
        "COLDCHAIN_CONFIG": str(recipes),
        "AIRFLOW_HOME": str(tmp_path / "airflow"),
        "AIRFLOW__CORE__DAGS_FOLDER": str(DAGS),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
    }
    command = [sys.executable, "-P", Path(__file__).with_name("run_dag.py"), DAGS]
    done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True)
    result = json.loads(done.stdout.splitlines()[-1])

    stages = ["pull", "freeze", "convert", "check", "publish"]
    assert result["states"] == dict.fromkeys(["train", *(f"export.{stage}" for stage in stages)], "success"), (
        done.stdout
    )
    assert result["parsing"] == {"imported": [], "network": []}
    assert result["events"] == [["digits-frozen", "models:/digits-frozen/1"]]
    bundle = coldchain.pull("models:/digits-frozen/1", "bundle")
    assert (bundle.manifest.source.uri, bundle.checks.verdict) == ("models:/digits/1", "pass")
    assert {name: check.verdict for name, check in bundle.checks.variants.items()} == {
        "graphdef": "pass",
        "onnx": "pass",
    }
    (spec,) = bundle.contract.inputs.values()
    images = np.random.default_rng(0).random((3, *spec.shape[1:]), "float32")
    graphdef, onnx = (coldchain.load("bundle", variant=name)(images) for name in ("graphdef", "onnx"))
    for name in bundle.contract.outputs:
        np.testing.assert_allclose(onnx[name], graphdef[name], atol=1e-4)
    provenance = json.loads(Path("bundle/provenance.json").read_text())
    assert provenance["predicate"]["buildDefinition"]["internalParameters"]["airflow"]["run_id"] == result["run_id"]
    assert [item.key for item in s3_services.store.list("exports")] == [f"exports/{bundle.manifest.key}"]
    assert list(s3_services.store.list("staging")) == []
