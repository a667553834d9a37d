"""Reading from MLflow the run that trained a model, with that model's own metrics."""

import logging
import re
from contextlib import suppress
from typing import Any

import yaml

from coldchain_registry.bundle import Dataset, TrainingRun
from coldchain_registry.errors import PermissionDenied
from coldchain_registry.mlflow.entities import Source, Unregistered
from coldchain_registry.mlflow.logged_models import (
    LoggedModel,
    Metric,
    RunLinks,
    logged_model,
    models_of_run,
    readable_model,
    run_links,
)
from coldchain_registry.mlflow.model_metrics import RunModels, is_finite, own_metrics
from coldchain_registry.mlflow.tracking import Tracking

logger = logging.getLogger(__name__)

_MODEL_ID = re.compile(r"(?:^models:/|/models/)(m-[0-9a-f]+)(?:/artifacts)?/?$")


def training_of(tracking: Tracking, source: Source, mlmodel: bytes | None) -> TrainingRun | None:
    """How a source was trained. `mlmodel` is the MLmodel file among its files, if it has one."""
    if isinstance(source, Unregistered) and source.model_id:
        return read_training(tracking, source.run_id, source.model_id)
    # A copied version's source names only the original, which may be gone. Its files are where they were.
    if match := _MODEL_ID.search(source.source) or _MODEL_ID.search(tracking.location(source)):
        return read_training(tracking, source.run_id, match[1])
    return read_training(tracking, source.run_id, model_id_in(mlmodel, source.run_id))


def model_id_in(mlmodel: bytes | None, run_id: str | None) -> str | None:
    """The logged model that an MLmodel file describes, unless the file was taken over from another run."""
    with suppress(yaml.YAMLError, ValueError, RecursionError):
        fields = yaml.safe_load(mlmodel or b"")
        if isinstance(fields, dict) and run_id and fields.get("run_id") == run_id:
            return model_id if isinstance(model_id := fields.get("model_id"), str) else None
    return None


def read_training(tracking: Tracking, run_id: str | None, model_id: str | None) -> TrainingRun | None:
    """The run that logged a model, if MLflow still has it. With no `model_id`, the model is a folder of the run."""
    try:
        own = logged_model(tracking, model_id) if model_id else None
        run_id = (own.source_run_id if own else None) or run_id
        if not run_id or (run := tracking.if_present(tracking.client.get_run, run_id)) is None:
            return None
    except PermissionDenied:
        logger.warning("This user may not read the run %s, so its metrics and commit are unknown.", run_id or model_id)
        return None
    links = run_links(tracking, run)
    models = _models(tracking, run, links, model_id, own)
    metrics = own_metrics(run.info.run_id, links.metrics, models)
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


def _models(tracking: Tracking, run: Any, links: RunLinks, model_id: str | None, own: LoggedModel | None) -> RunModels:
    made = set(links.outputs)
    if own:  # `create_logged_model` leaves no output on the run
        made |= {item.model_id for item in models_of_run(tracking, own.experiment_id, run.info.run_id)}
    logged, evaluated = (
        [readable_model(tracking, other) for other in ids - {model_id} if other] for ids in (made, links.inputs - made)
    )
    folders = _model_folders(tracking, run.info.artifact_uri, None)
    return RunModels(
        own=own,
        step=links.outputs.get(model_id or ""),
        logged=[model for model in logged if model and not model.failed],
        evaluated=[model for model in evaluated if model],
        unknown=[*logged, *evaluated].count(None) + (folders if model_id else max(folders - 1, 0)),
    )


def _model_folders(tracking: Tracking, root: str, path: str | None) -> int:
    entries = tracking.entries(root, path)
    if any(entry.path.rpartition("/")[2] == "MLmodel" for entry in entries):
        return 1
    return sum(_model_folders(tracking, root, entry.path) for entry in entries if entry.is_dir)


def _is_number(tracking: Tracking, metric: Metric) -> bool:
    """Whether a metric is finite. A logged model keeps NaN as zero, so a zero is looked up in its run's history."""
    if metric.value != 0 or not metric.run_id:
        return is_finite(metric.value)
    history = tracking.if_present(tracking.client.get_metric_history, metric.run_id, metric.key) or []
    return all(
        is_finite(item.value) for item in history if (item.step, item.timestamp) == (metric.step, metric.timestamp)
    )
