"""An MLflow 2.17 server, which has no logged models and answers a newer client's search for models with nothing."""

import socket
import subprocess
import sys
from pathlib import Path

import pytest
import requests

import coldchain
from coldchain.workflows.services import Services
from coldchain_registry.publish.exports import read_record
from tests.registry.shop import Shop, build, configure, findings
from tests.workflows.test_workers import ROOM, little_room

pytestmark = pytest.mark.integration


@pytest.fixture
def shop(monkeypatch):
    uv = [sys.executable, "-m", "uv", "--quiet"]
    subprocess.run([*uv, "venv", "--python", sys.executable, "old"], check=True)
    packages = ["mlflow==2.17.2", "setuptools<80", "sqlalchemy<2.1"]
    subprocess.run([*uv, "pip", "install", "--python", "old/bin/python", *packages], check=True)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        uri = f"http://127.0.0.1:{listener.getsockname()[1]}"
        environment = {
            "_MLFLOW_SERVER_FILE_STORE": "sqlite:///mlflow.db",
            "_MLFLOW_SERVER_ARTIFACT_ROOT": "mlflow-artifacts:/",
            "_MLFLOW_SERVER_ARTIFACT_DESTINATION": str(Path("artifacts").absolute()),
            "_MLFLOW_SERVER_SERVE_ARTIFACTS": "true",
        }
        command = ["old/bin/gunicorn", "--timeout=300", f"--bind=fd://{listener.fileno()}", "mlflow.server:app"]
        with subprocess.Popen(command, env=environment, pass_fds=[listener.fileno()]) as server:
            try:
                for path in ("experiments/get?experiment_id=0", "registered-models/search"):  # these make its tables
                    requests.get(f"{uri}/api/2.0/mlflow/{path}", timeout=300).raise_for_status()
                monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
                monkeypatch.setattr("coldchain.builder.run_isolated", build)
                yield Shop(Services())
            finally:
                server.terminate()


def test_it_is_counted_gated_audited_and_repaired_like_any_other(shop):
    configure("[models.m.policy.aliases.production]\nmetrics.accuracy = { min = 0.95 }")
    export = shop.export(metrics={"accuracy": 0.97})
    assert coldchain.promote(export.name, 1, "production", dry_run=True).outcome == "allowed"
    assert {item.subject: item.detail for item in coldchain.doctor()}["MLflow"].endswith("registered models: 2")
    assert findings() == []
    shop.overwrite(f"{read_record(shop.store, export.key).prefix}/graphdef/model.pb", b"other")
    shop.client.set_registered_model_alias(export.name, "production", "1")
    assert [finding.split(":")[0] for finding in findings()] == ["file", "alias"]
    assert coldchain.reconcile().repairs == ["Removed models:/m-frozen@production, which no entry set"]
    shop.store.delete(f"exports/{export.key}")  # now only MLflow knows of it
    assert [finding.split(":")[0] for finding in findings()] == ["version"]


def test_a_download_that_finds_no_room_is_no_outage(shop):
    source = shop.source(padding=" " * ROOM)
    with little_room(), pytest.raises(coldchain.Unavailable, match="Cannot write to the temporary folder"):
        coldchain.export(source)
