"""MLflow 2.17 with MLflow 3 at the other end. It has no logged models, and answers a newer search with nothing."""

import json
import subprocess
import sys

import boto3
import pytest

import coldchain
from coldchain.workflows.services import Services
from coldchain_registry.publish.exports import read_record
from tests.registry.mlflow.test_sources import logged
from tests.registry.shop import Shop, build, configure, findings
from tests.stacks.environments import OLD_MLFLOW, airflow_environment, environment
from tests.stacks.servers import PRIVATE, mlflow_server
from tests.workflows.test_workers import ROOM, little_room

pytestmark = pytest.mark.stacks

READ_SOURCES = """
import json, pathlib, sys, tempfile, mlflow
from coldchain_registry.mlflow.sources import find_source
from coldchain_registry.mlflow.model_uri import parse_source
from coldchain_registry.mlflow.tracking import Tracking
from coldchain_registry.mlflow.training import training_of
assert mlflow.__version__ == "2.17.2"
tracking, found = Tracking(sys.argv[1]), []
for uri in sys.argv[2:]:
    source, folder = find_source(tracking, parse_source(uri)), pathlib.Path(tempfile.mkdtemp(dir="."), "model")
    tracking.download(source, folder)
    found.append([json.loads((folder / "spec.json").read_text())["id"], training_of(tracking, source, None).metrics])
print(json.dumps(found))
"""


@pytest.fixture
def shop(old_shop):
    return old_shop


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


def test_a_run_is_exported_until_its_files_expire_from_the_servers_bucket(tmp_path, s3_endpoint, monkeypatch):
    bucket = boto3.resource("s3", endpoint_url=s3_endpoint).create_bucket(Bucket="proxied")
    variables = {"_MLFLOW_SERVER_ARTIFACT_DESTINATION": "s3://proxied/mlflow", "MLFLOW_S3_ENDPOINT_URL": s3_endpoint}
    variables |= {"AWS_ACCESS_KEY_ID": "id", "AWS_SECRET_ACCESS_KEY": "secret"}
    with mlflow_server(environment("mlflow", *OLD_MLFLOW), tmp_path / "mlflow", **variables) as uri:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
        monkeypatch.setattr("coldchain.builder.run_isolated", build)
        shop = Shop(Services())
        run = shop.client.get_model_version("m", shop.source()[-1]).run_id
        assert coldchain.export(f"runs:/{run}/model", name="m").version == 1
        assert coldchain.export("models:/m/1").version == 2
        with pytest.raises(coldchain.UsageError, match="Those exist from MLflow 3"):
            coldchain.export("models:/m-0a1", name="m")
        for item in bucket.objects.all():
            if run in item.key:
                item.delete()
        audit = coldchain.audit()
        assert (audit.ok, [note.detail for note in audit.notes]) == (True, ["has no files in MLflow any more"] * 2)
        with pytest.raises(coldchain.Refused, match="missing or empty"):
            coldchain.export("models:/m/1")


def test_an_old_client_tells_apart_the_logged_models_of_a_new_server(tmp_path, monkeypatch):
    with mlflow_server(sys.executable, tmp_path / "mlflow") as uri:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
        shop = Shop(Services())
        run, good = logged(shop, accuracy=0.9)
        _, bad = logged(shop, run, "other", accuracy=0.1)
        shop.client.create_registered_model("m")
        shop.client.create_model_version("m", f"models:/{good}", run, model_id=good)
        sources = ["models:/m/1", f"models:/{bad}", f"runs:/{run}/model"]
        output = subprocess.check_output([airflow_environment("2.10"), "-c", READ_SOURCES, uri, *sources], env=PRIVATE)
    assert json.loads(output) == [[good, {"accuracy": 0.9}], [bad, {"accuracy": 0.1}], [good, {"accuracy": 0.9}]]
