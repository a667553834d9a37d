"""Finding the files that any of MLflow's URIs names."""

import mlflow

from coldchain_registry.errors import UsageError, suggestion
from coldchain_registry.mlflow.entities import Source, Unregistered
from coldchain_registry.mlflow.logged_models import logged_model, models_of_run
from coldchain_registry.mlflow.model_uri import LoggedUri, ModelUri, SourceUri
from coldchain_registry.mlflow.tracking import Tracking


def find_source(tracking: Tracking, uri: SourceUri) -> Source:
    """Raises `UsageError` if MLflow has no such model or run."""
    if isinstance(uri, ModelUri):
        return tracking.resolve(uri)
    if uri.model_id is None:
        return _in_run(tracking, uri)
    if (model := logged_model(tracking, uri.model_id)) is None:
        old = "" if tracking.is_server or mlflow.__version__ >= "3" else f" This client is {mlflow.__version__}."
        raise UsageError(
            f"MLflow at {tracking.shown_uri} has no logged model {uri.model_id}. Those exist from MLflow 3.{old}"
        )
    return Unregistered(str(uri), model.artifact_uri, model.source_run_id or None, model.model_id)


def _in_run(tracking: Tracking, uri: LoggedUri) -> Unregistered:
    """In MLflow 3 the path begins with the name of one of the run's logged models, and before that it was a folder."""
    if (run := tracking.if_present(tracking.client.get_run, uri.run_id)) is None:
        raise UsageError(f"MLflow at {tracking.shown_uri} has no run {uri.run_id!r}.")
    name, _, inside = uri.path.partition("/")
    logged = [model for model in models_of_run(tracking, run.info.experiment_id, run.info.run_id) if not model.failed]
    if named := [model for model in logged if model.name == name]:
        if len(named) > 1:
            choices = ", ".join(f"models:/{model.model_id}" for model in named[:12])
            raise UsageError(f"{uri} names {len(named)} logged models. Choose one: {choices}.")
        location = f"{named[0].artifact_uri}/{inside}".rstrip("/")
        return Unregistered(str(uri), location, run.info.run_id, named[0].model_id)
    location = f"{run.info.artifact_uri}/{uri.path}".rstrip("/")
    if uri.path and not tracking.has_files(location):
        known = [*(entry.path for entry in tracking.entries(run.info.artifact_uri)), *(model.name for model in logged)]
        if known:  # with none, its files have expired, which downloading reports
            raise UsageError(f"The run {uri.run_id} has no model at {uri.path!r}.{suggestion(uri.path, known)}")
    return Unregistered(str(uri), location, run.info.run_id, None)
