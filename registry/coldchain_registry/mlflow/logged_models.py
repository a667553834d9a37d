"""MLflow 3's logged models and what links them to runs, as values that are the same with any client and server."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from google.protobuf.json_format import MessageToDict
from mlflow.exceptions import MlflowException

from coldchain_registry.bundle import Record
from coldchain_registry.errors import PermissionDenied
from coldchain_registry.mlflow import private
from coldchain_registry.mlflow.runs import Runs, pages


class Metric(Record):
    key: str
    value: float = 0
    timestamp: int = 0
    step: int = 0
    run_id: str | None = None
    dataset_name: str | None = None


class LoggedModel(Record):
    model_id: str
    experiment_id: str
    name: str = ""
    artifact_uri: str = ""
    creation_timestamp_ms: int = 0
    source_run_id: str | None = None
    status: str = ""
    metrics: list[Metric] = []

    @property
    def failed(self) -> bool:
        return self.status == "LOGGED_MODEL_UPLOAD_FAILED"


class RunLinks(Record):
    metrics: list[Metric]
    """The last value of each name, whichever model it was logged for."""
    outputs: dict[str, int]
    """The models that the run logged, each with its step."""
    inputs: set[str]


def logged_model(runs: Runs, model_id: str) -> LoggedModel | None:
    """None if it was deleted, or if the server is older than logged models."""

    def read() -> Any:
        if _knows_logged_models(runs):
            return _fields(runs.client.get_logged_model(model_id))
        return private.rest(runs.client, "GET", f"logged-models/{model_id}")["model"] if runs.is_server else None

    fields = runs.if_present(read)
    return _model(fields) if fields else None


def readable_model(runs: Runs, model_id: str) -> LoggedModel | None:
    with suppress(PermissionDenied):
        return logged_model(runs, model_id)
    return None


def models_of_run(runs: Runs, experiment_id: str, run_id: str) -> list[LoggedModel]:
    return runs.if_present(lambda: list(map(_model, _search(runs, experiment_id, run_id)))) or []


def run_links(runs: Runs, run: Any) -> RunLinks:
    fields = _fields(run)
    if runs.is_server and not _knows_logged_models(runs):  # such a client drops the fields that it does not know
        with runs.translated():
            fields = private.rest(runs.client, "GET", "runs/get", run_id=run.info.run_id)["run"]
    return RunLinks(
        metrics=fields.get("data", {}).get("metrics", []),
        outputs={item["model_id"]: item.get("step", 0) for item in fields.get("outputs", {}).get("model_outputs", [])},
        inputs={item["model_id"] for item in fields.get("inputs", {}).get("model_inputs", [])},
    )


def _search(runs: Runs, experiment_id: str, run_id: str) -> Iterator[Any]:
    query = f"source_run_id = '{run_id}'"
    try:
        if _knows_logged_models(runs):
            yield from map(_fields, pages(runs.client.search_logged_models, [experiment_id], query))
        elif runs.is_server:
            page = {"next_page_token": None}
            while "next_page_token" in page:
                request = {"experiment_ids": [experiment_id], "filter": query, "page_token": page["next_page_token"]}
                page = private.rest(runs.client, "POST", "logged-models/search", **request)
                yield from page.get("models") or []
    except MlflowException as error:
        if "error code 405" not in error.message:  # what an MLflow 2 server says to a POST that it does not know
            raise


def _knows_logged_models(runs: Runs) -> bool:
    return hasattr(runs.client, "search_logged_models")


def _fields(entity: Any) -> Any:
    return MessageToDict(entity.to_proto(), preserving_proto_field_name=True)


def _model(fields: Any) -> LoggedModel:
    return LoggedModel(**fields["info"], metrics=fields.get("data", {}).get("metrics", []))
