"""Reading from MLflow the run that trained a model, with that model's own metrics."""

import re
from contextlib import suppress
from typing import Any

import yaml
from mlflow.entities import LoggedModel, LoggedModelStatus, Metric, Run

from coldchain_registry.bundle import Dataset, TrainingRun
from coldchain_registry.mlflow.entities import Version
from coldchain_registry.mlflow.model_metrics import RunModels, is_finite, own_metrics
from coldchain_registry.mlflow.private import artifact_repository
from coldchain_registry.mlflow.tracking import Tracking

_MODEL_ID = re.compile(r"(?:^models:/|/models/)(m-[0-9a-f]+)(?:/artifacts)?/?$")


def training_of(tracking: Tracking, version: Version, mlmodel: bytes | None) -> TrainingRun | None:
    """How a registered version was trained. `mlmodel` is the MLmodel file among its files, if it has one."""
    # A copied version's source names only the original, which may be gone. Its files are where they were.
    if match := _MODEL_ID.search(version.source) or _MODEL_ID.search(tracking.location(version)):
        return read_training(tracking, version.run_id, match[1])
    return read_training(tracking, version.run_id, model_id_in(mlmodel, version.run_id))


def model_id_in(mlmodel: bytes | None, run_id: str | None) -> str | None:
    """The logged model that an MLmodel file describes, unless the file was taken over from another run."""
    with suppress(yaml.YAMLError, ValueError, RecursionError):
        fields = yaml.safe_load(mlmodel or b"")
        if isinstance(fields, dict) and run_id and fields.get("run_id") == run_id:
            return model_id if isinstance(model_id := fields.get("model_id"), str) else None
    return None


def read_training(tracking: Tracking, run_id: str | None, model_id: str | None) -> TrainingRun | None:
    """The run that logged a model, if MLflow still has it. With no `model_id`, the model is a folder of the run."""
    client = tracking.client
    with tracking.translated():
        own = tracking.if_present(client.get_logged_model, model_id) if model_id else None
        run_id = (own.source_run_id if own else None) or run_id
        if not run_id or (run := tracking.if_present(client.get_run, run_id)) is None:
            return None
        models = _models(tracking, run, model_id, own)
        latest = map(Metric.from_proto, run.data.to_proto().metrics)
        metrics = own_metrics(run.info.run_id, latest, models)
        finite = {name: item.value for name, item in sorted(metrics.items()) if _is_number(tracking, item)}
    datasets = [
        Dataset(
            name=used.dataset.name,
            digest=used.dataset.digest,
            source=used.dataset.source,
            context=next((tag.value for tag in used.tags if tag.key == "mlflow.data.context"), None),
        )
        for used in (run.inputs.dataset_inputs if run.inputs else [])
    ]
    return TrainingRun(
        run_id=run.info.run_id,
        model_id=model_id,
        other_models=models.others,
        git_commit=run.data.tags.get("mlflow.source.git.commit"),
        user=run.data.tags.get("mlflow.user"),
        parameters=run.data.params,
        metrics=finite,
        datasets=datasets,
    )


def _models(tracking: Tracking, run: Run, model_id: str | None, own: LoggedModel | None) -> RunModels:
    client = tracking.client
    steps = {item.model_id: item.step for item in (run.outputs.model_outputs if run.outputs else [])}
    made = set(steps)
    if own:  # `create_logged_model` leaves no output on the run
        query = f"source_run_id = '{run.info.run_id}'"
        made |= {item.model_id for item in tracking.pages(client.search_logged_models, [own.experiment_id], query)}
    used = {item.model_id for item in (run.inputs.model_inputs if run.inputs else [])} - made
    logged, evaluated = (
        [tracking.if_present(client.get_logged_model, other) for other in ids - {model_id}] for ids in (made, used)
    )
    folders = _model_folders(artifact_repository(run.info.artifact_uri, tracking.uri), None)
    return RunModels(
        own=own,
        step=steps.get(model_id or ""),
        logged=[model for model in logged if model and model.status != LoggedModelStatus.FAILED],
        evaluated=[model for model in evaluated if model],
        unknown=[*logged, *evaluated].count(None) + (folders if model_id else max(folders - 1, 0)),
    )


def _model_folders(artifacts: Any, path: str | None) -> int:
    entries = artifacts.list_artifacts(path)
    if any(entry.path.rpartition("/")[2] == "MLmodel" for entry in entries):
        return 1
    return sum(_model_folders(artifacts, entry.path) for entry in entries if entry.is_dir)


def _is_number(tracking: Tracking, metric: Metric) -> bool:
    """Whether a metric is finite. A logged model keeps NaN as zero, so a zero is looked up in its run's history."""
    if metric.value != 0 or not metric.run_id:
        return is_finite(metric.value)
    history = tracking.if_present(tracking.client.get_metric_history, metric.run_id, metric.key) or []
    return all(
        is_finite(item.value) for item in history if (item.step, item.timestamp) == (metric.step, metric.timestamp)
    )
