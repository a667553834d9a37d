"""Every use of MLflow's internals. Each function says why the public interface does not serve."""

import inspect
import os
import subprocess
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from coldchain_registry.errors import Unavailable
from coldchain_registry.mlflow.environment import with_variables

_SESSION_ID = "_MLFLOW_TELEMETRY_SESSION_ID"
_global_addresses = threading.RLock()
_CREATE_TABLES = "from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore; SqlAlchemyStore(input(), input())"


def importing_mlflow() -> AbstractContextManager[None]:
    """Restore the variable that `import mlflow` sets."""
    return with_variables({_SESSION_ID: os.environ.get(_SESSION_ID)})


def create_tables(uri: str, artifact_root: str) -> None:
    """A client would keep artifacts in the working folder. In a child, since MLflow never closes its connections."""
    command = [sys.executable, "-c", _CREATE_TABLES]
    done = subprocess.run(command, input=f"{uri}\n{artifact_root}\n", capture_output=True, text=True, check=False)
    if done.returncode:
        raise Unavailable(f"Cannot create the MLflow database: {done.stderr.strip()[-300:]}")


def search_models(client: Any, **page: Any) -> Any:
    """A page of models. The client's own search filters out prompts, to which an MLflow 2.17 server answers nothing."""
    found = client._get_registry_client().store.search_registered_models(**page)
    found[:] = [model for model in found if not getattr(model, "_is_prompt", bool)()]
    return found


def download_uri(client: Any, name: str, number: int) -> str:
    """The client's own method first loads the model with all its versions, to see that it is no prompt."""
    return str(client._get_registry_client().get_model_version_download_uri(name, str(number)))


@contextmanager
def addressing(tracking_uri: str, registry_uri: str) -> Iterator[dict[str, Any]]:
    """The keywords that tell MLflow's artifact functions which servers are meant. Older clients read only globals."""
    from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
    from mlflow.tracking._model_registry import utils as registry
    from mlflow.tracking._tracking_service import utils as tracking

    if "registry_uri" in inspect.signature(get_artifact_repository).parameters:
        yield {"tracking_uri": tracking_uri, "registry_uri": registry_uri}
        return
    with _global_addresses:
        before = tracking._tracking_uri, registry._registry_uri
        tracking._tracking_uri, registry._registry_uri = tracking_uri, registry_uri  # type: ignore[assignment]
        try:
            yield {}
        finally:
            tracking._tracking_uri, registry._registry_uri = before


def artifact_repository(uri: str, tracking_uri: str, registry_uri: str) -> Any:
    """The files at `uri` alone. The client's listing of a run adds those of its logged models."""
    from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

    with addressing(tracking_uri, registry_uri) as servers:
        return get_artifact_repository(uri, **servers)


def rest(client: Any, method: str, route: str, **fields: Any) -> Any:
    """A request with the client's login, for what an MLflow 3 server has and an MLflow 2 client cannot ask for."""
    from mlflow.utils.rest_utils import http_request_safe

    content = {"params" if method == "GET" else "json": {name: value for name, value in fields.items() if value}}
    login = client._tracking_client.store.get_host_creds()
    return http_request_safe(login, f"/api/2.0/mlflow/{route}", method, **content).json()


def failed_downloads(error: Exception) -> Iterator[Exception]:
    """The error of each file. MLflow keeps only their text in the error that it raises."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        yield from frame.f_locals.get("failed_downloads", {}).values()
