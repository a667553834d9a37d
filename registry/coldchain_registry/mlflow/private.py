"""Every use of MLflow's internals. Each function says why the public interface does not serve."""

import os
import subprocess
import sys
import traceback
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any

from coldchain_registry.errors import Unavailable
from coldchain_registry.mlflow.environment import with_variables

_SESSION_ID = "_MLFLOW_TELEMETRY_SESSION_ID"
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
    found[:] = [model for model in found if not model._is_prompt()]
    return found


def download_uri(client: Any, name: str, number: int) -> str:
    """The client's own method first loads the model with all its versions, to see that it is no prompt."""
    return str(client._get_registry_client().get_model_version_download_uri(name, str(number)))


def artifact_repository(uri: str, tracking_uri: str) -> Any:
    """A run's own files. The client's listing adds those of the run's logged models."""
    from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

    return get_artifact_repository(uri, tracking_uri=tracking_uri)


def failed_downloads(error: Exception) -> Iterator[Exception]:
    """The error of each file. MLflow keeps only their text in the error that it raises."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        yield from frame.f_locals.get("failed_downloads", {}).values()
