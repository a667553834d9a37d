"""The metrics that are signed and gated are the model's own."""

import math
from pathlib import Path

import mlflow
import pytest

import coldchain
from coldchain.workflows import pipeline
from tests.models import installed
from tests.registry.shop import configure, findings


class Flavor:
    """The least that `Model.log`, which is behind every `log_model`, needs of a flavor."""

    @staticmethod
    def save_model(path, mlflow_model):
        Path(path).mkdir()
        Path(path, "spec.json").write_text("{}")
        mlflow_model.save(Path(path, "MLmodel"))


def log_model(name, step=0):
    return mlflow.models.Model.log(artifact_path=None, flavor=Flavor, name=name, step=step).model_id


def accuracy(value, model_id=None, step=0):
    mlflow.log_metric("accuracy", value, model_id=model_id, step=step)


@pytest.fixture
def run(shop):
    configure("[models.m.policy.aliases.production]\nmetrics.accuracy = { min = 0.95 }")
    if not shop.services.tracking.model("m").exists:
        shop.client.create_registered_model("m")
    with shop.services.tracking.logging_to("training"), mlflow.start_run() as active:
        yield active.info


def exported(shop, source, run_id=None):
    model_id = next((part for part in source.split("/") if part.startswith("m-")), None)
    version = shop.client.create_model_version("m", source, run_id, model_id=model_id)
    return coldchain.export(f"models:/m/{version.version}")


def signed(export):
    return coldchain.lineage(export.uri).exports[0].source.training.metrics.get("accuracy")


def gate(export):
    gates = coldchain.promote(export.name, export.version, "production", dry_run=True).gates
    return next(item for item in gates if item.gate == "metrics.accuracy")


def judged(shop, *model_ids):
    """Each model's signed accuracy, once the gate is seen to go by it."""
    values = []
    for model_id in model_ids:
        values.append(signed(export := exported(shop, f"models:/{model_id}")))
        assert (gate(export).verdict == "pass") == ((values[-1] or 0) >= 0.95)
    return values


def test_each_checkpoint_has_its_own_however_it_was_registered(shop, run):
    accuracy(0.6, weak := log_model("weak"))
    accuracy(0.99, strong := log_model("strong"))
    assert judged(shop, weak, strong) == [0.6, 0.99]
    location = shop.client.get_logged_model(weak).artifact_location
    original = mlflow.register_model(f"runs:/{run.run_id}/weak", "original")
    copy = shop.client.copy_model_version(f"models:/original/{original.version}", "m")
    shop.client.delete_registered_model("original")
    others = [exported(shop, location), exported(shop, f"runs:/{run.run_id}/weak", run.run_id)]
    for export in [coldchain.export(f"models:/m/{copy.version}"), *others]:
        assert (signed(export), gate(export).verdict) == (0.6, "fail")


def test_a_model_with_no_metric_gets_no_other_models_until_its_own_is_logged(shop, run):
    accuracy(0.99, first := log_model("first"))
    second = log_model("second")  # MLflow copies the first's accuracy to it
    assert judged(shop, first, second) == [0.99, None]
    export = exported(shop, f"models:/{second}")
    assert f'model_id="{second}"' in gate(export).detail
    with mlflow.start_run(nested=True):
        accuracy(0.96, second)
    assert gate(export).detail == "accuracy is 0.96, at least 0.95"


@pytest.mark.parametrize("metric_first", [True, False])
def test_metrics_that_name_no_model_belong_to_neither_of_two(shop, run, metric_first):
    models = []
    for value in (0.6, 0.99):
        if metric_first:
            accuracy(value)
        models.append(log_model("checkpoint"))
        if not metric_first:
            accuracy(value)
    assert judged(shop, *models) == [None, None]


def test_metrics_follow_a_checkpoints_step(shop, run):
    models = []
    for step, value in enumerate((0.6, 0.99)):
        accuracy(value, step=step)
        models.append(log_model("checkpoint", step))
    assert judged(shop, *models) == [0.6, 0.99]


@pytest.mark.parametrize("model_first", [True, False])
def test_the_only_model_of_a_run_has_the_last_epochs_and_not_the_firsts(shop, run, model_first):
    model = model_first and log_model("model")
    for step, value in enumerate((0.3, 0.8, 0.97)):
        accuracy(value, step=step)
    model = model or log_model("model")
    assert judged(shop, model) == [0.97]
    accuracy(0.9, model)
    assert judged(shop, model) == [0.9]


def test_a_baseline_that_the_run_evaluated_lends_nothing(shop, run):
    with mlflow.start_run(nested=True):
        baseline = log_model("baseline")
    accuracy(0.99, baseline)
    assert judged(shop, log_model("model")) == [None]


@pytest.mark.parametrize(("value", "kept"), [(math.nan, None), (math.inf, None), (0, 0)])
def test_a_value_that_is_no_number_is_missing(shop, run, value, kept):
    accuracy(value, model := log_model("model"))
    assert judged(shop, model) == [kept]


def test_models_that_are_folders_of_one_run_share_no_metric(shop, run):
    accuracy(0.99)
    for folder, expected in (("a", 0.99), ("more/b", None)):
        mlflow.log_text("{}", f"{folder}/spec.json")
        mlflow.log_text("flavors: {}", f"{folder}/MLmodel")
        assert signed(exported(shop, f"{run.artifact_uri}/{folder}", run.run_id)) == expected


def test_a_bundle_that_was_signed_with_the_runs_last_value_is_judged_by_its_own(shop, run, monkeypatch):
    accuracy(0.6, weak := log_model("weak"))
    accuracy(0.99, strong := log_model("strong"))
    earlier = pipeline.SourceInfo
    as_before = {"model_id": None, "other_models": None, "metrics": {"accuracy": 0.99}}
    monkeypatch.setattr(
        pipeline, "SourceInfo", lambda training, **rest: earlier(training=training.model_copy(update=as_before), **rest)
    )
    with installed(monkeypatch, coldchain="0.0.1"):
        exports = [exported(shop, f"models:/{model}") for model in (weak, strong)]
    assert [(signed(item), gate(item).verdict) for item in exports] == [(0.99, "fail"), (0.99, "pass")]
    assert [note.subject for note in coldchain.audit().notes] == [exports[0].uri] and findings() == []
    monkeypatch.setattr(pipeline, "SourceInfo", earlier)
    again = [coldchain.export(item.source) for item in (*exports, exports[0])]
    assert [(item.version, signed(item)) for item in again] == [(3, 0.6), (4, 0.99), (3, 0.6)]
    shop.client.delete_registered_model("m")
    assert [gate(item).verdict for item in exports] == ["fail", "pass"]
