"""Each way to name a source, and a source whose files are gone."""

import json
from pathlib import Path

import boto3
import pytest

import coldchain
from coldchain.workflows import handover
from coldchain.workflows.local import local_work
from coldchain.workflows.services import Services
from coldchain_registry.mlflow.model_uri import parse_source
from tests.registry.shop import Shop, configure, findings


def logged(shop, run_id=None, name="model", accuracy=0.9):
    """A logged model of MLflow 3. Returns its run's id and its own."""
    client, experiment = shop.client, shop.services.tracking.experiment("training")
    run_id = run_id or client.create_run(experiment).info.run_id
    model = client.create_logged_model(experiment, name, source_run_id=run_id)
    Path("files").mkdir(exist_ok=True)
    Path("files/spec.json").write_text(json.dumps({"id": model.model_id}))
    client.log_model_artifacts(model.model_id, "files")
    client.log_metric(run_id, "accuracy", accuracy, model_id=model.model_id)
    return run_id, model.model_id


def notes():
    return [note.detail for note in coldchain.audit().notes]


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("models:/m/production", "models:/m/Production"),
        (" models:/m/STAGING/\n", "models:/m/Staging"),
        ("models:/m-0a1/3", "models:/m-0a1/3"),
        ("models:/m-0a1/", "models:/m-0a1"),
        ("runs:/0a1//a/b/", "runs:/0a1/a/b"),
        *[(text, None) for text in ("models:/m/Prod", "models:/m-frozen", "runs:/", "runs:/0a1/../2/model")],
    ],
)
def test_uris_as_they_are_typed(typed, meant):
    if meant:
        assert str(parse_source(typed)) == meant
    else:
        with pytest.raises(coldchain.UsageError, match="is not a model URI"):
            parse_source(typed)


def test_a_stage_names_its_highest_version(shop):
    for number in (1, 2, 3):
        shop.source()
        shop.client.transition_model_version_stage("m", number, "Production" if number < 3 else "Archived")
    export = coldchain.export("models:/m/production")
    assert (export.source, export.name) == ("models:/m/2", "m-frozen")
    assert coldchain.export("models:/m/2") == export
    assert [trace.uri for trace in coldchain.lineage("models:/m/Production").exports] == [export.uri]
    with pytest.raises(coldchain.UsageError, match="no version in the stage Staging"):
        coldchain.export("models:/m/Staging")


def test_a_logged_model_is_exported_under_a_name_with_its_own_metrics(shop, cli):
    configure("[models.churn]\noptimize = false\npolicy.aliases.production.metrics.accuracy.min = 0.8")
    run, good = logged(shop, accuracy=0.9)
    _, bad = logged(shop, run, "other", accuracy=0.1)
    status, _, error = cli("export", f"models:/{good}")
    assert status == 2 and "--name NAME" in error
    status, output, _ = cli("export", f"models:/{good}", "--name", "churn", "--json")
    assert (status, json.loads(output)["uri"]) == (0, "models:/churn-frozen/1")
    assert coldchain.export(f"models:/{good}", name="churn").version == 1
    assert coldchain.export(f"runs:/{run}/other", name="churn").version == 2
    assert coldchain.promote("churn-frozen", 1, "production").outcome == "moved"
    assert coldchain.promote("churn-frozen", 2, "production", dry_run=True).outcome == "refused"
    assert coldchain.pull("models:/churn-frozen@production", "bundle").manifest.recipe == {"optimize": False}
    assert [trace.version for trace in coldchain.lineage(f"models:/{bad}").exports] == [2]
    assert (findings(), notes()) == ([], [])

    logged(shop, run, "other")
    with pytest.raises(coldchain.UsageError, match=f"names 2 logged models.*models:/{bad}"):
        coldchain.export(f"runs:/{run}/other", name="churn")
    shop.client.delete_logged_model(good)
    assert (findings(), notes()) == ([], ["was deleted from MLflow after its export"])


def test_a_folder_of_a_run_is_exported_and_audited(shop):
    run = shop.services.tracking.resolve(parse_source(shop.source(metrics={"accuracy": 0.9}))).run_id
    ticket = handover.pull(shop.services, f"runs:/{run}/model", name="churn")
    export = handover.publish(shop.services, handover.build(shop.services, ticket, "freeze"))
    assert (export.uri, export.source) == ("models:/churn-frozen/1", f"runs:/{run}/model")
    assert coldchain.pull(export.uri, "bundle").manifest.source.training.metrics == {"accuracy": 0.9}
    with local_work(f"runs:/{run}/model", None, shop.services) as work:
        assert [path.name for path in work.source.iterdir()] == ["spec.json"]
    assert findings() == []
    shop.write_source(run, {"other": 1})
    assert "was overwritten in MLflow" in findings()[0]
    for uri, message in {
        f"runs:/{run}/modle": "Did you mean 'model'",
        "runs:/0a1/model": "has no run '0a1'",
        "models:/m-0a1": "has no logged model m-0a1",
    }.items():
        with pytest.raises(coldchain.UsageError, match=message):
            coldchain.export(uri, name="churn")


def test_a_version_under_another_name_is_another_export(shop):
    configure("[models.m.policy]\nwatch = true")
    renamed = coldchain.export(source := shop.source(), name="other")
    (own,) = coldchain.reconcile().exports
    assert (renamed.uri, own.uri) == ("models:/other-frozen/1", "models:/m-frozen/1")
    assert [trace.uri for trace in coldchain.lineage(source).exports] == [own.uri, renamed.uri]
    assert (findings(), notes()) == ([], [])
    for name in ("", " a", "a/b", "a@b", "a\nb", "a" * 250):
        with pytest.raises(coldchain.UsageError, match="cannot be a model's name"):
            coldchain.export(source, name=name)


@pytest.mark.parametrize("scheme", ["s3", "runs"])
def test_files_that_expired_from_s3_are_a_note_and_a_refusal(s3_shop, scheme, monkeypatch):
    client, bucket = s3_shop.client, boto3.resource("s3").Bucket(f"artifacts-{scheme}")
    bucket.create()
    client.create_experiment("training", f"s3://{bucket.name}/mlflow")
    run = client.get_model_version("m", s3_shop.source()[-1]).run_id
    source = "models:/m/1"
    if scheme == "runs":
        source = f"models:/m/{client.create_model_version('m', f'runs:/{run}/model', run).version}"
    coldchain.export(source)
    for expire in (bucket.objects.all().delete, bucket.delete):
        expire()
        assert (findings(), notes()) == ([], ["has no files in MLflow any more"])
        with pytest.raises(coldchain.Refused, match="missing or empty"):
            coldchain.export(source)
    with pytest.raises(coldchain.Refused, match="missing or empty"):
        coldchain.export(f"runs:/{run}/model", name="m")
    monkeypatch.setenv("MLFLOW_S3_ENDPOINT_URL", "http://127.0.0.1:1")
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    monkeypatch.setattr("boto3.DEFAULT_SESSION", None)
    with pytest.raises(coldchain.Unavailable):
        coldchain.export(source)


def test_a_deleted_experiment_blocks_no_export(shop):
    shop.export()
    shop.client.delete_experiment(shop.services.tracking.experiment("coldchain-exports"))
    run = shop.client.get_model_version("m-frozen", shop.export().version).run_id
    assert shop.client.get_experiment(shop.client.get_run(run).info.experiment_id).name == "coldchain-exports-2"
    assert findings() == []


def test_the_registry_may_be_apart_from_the_runs(shop, empty_database, monkeypatch, tmp_path):
    (tmp_path / "registry.db").write_bytes(empty_database.read_bytes())
    monkeypatch.setenv("MLFLOW_TRACKING_URI", shop.services.tracking.uri)
    monkeypatch.setenv("MLFLOW_REGISTRY_URI", f"sqlite:///{tmp_path}/registry.db")
    apart = Shop(Services())
    apart.promoted(metrics={"accuracy": 0.9})
    assert coldchain.pull("models:/m-frozen@production", "b").manifest.source.training.metrics == {"accuracy": 0.9}
    assert (apart.services.tracking.names(), shop.services.tracking.names()) == (["m", "m-frozen"], [])
    assert findings() == []


def test_the_store_is_on_mlflows_s3_server_unless_aws_names_one(s3_shop, s3_endpoint, monkeypatch):
    monkeypatch.setenv("MLFLOW_S3_ENDPOINT_URL", "http://127.0.0.1:1")
    assert Services().store.client.meta.endpoint_url == s3_endpoint
    monkeypatch.setenv("MLFLOW_S3_ENDPOINT_URL", s3_endpoint)
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    assert Services().store.client.meta.endpoint_url == s3_endpoint
    assert s3_shop.export().location.startswith("s3://")
