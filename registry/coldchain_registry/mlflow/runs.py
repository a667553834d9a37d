"""The connection to MLflow, with its failures turned into ours, and what we read and write of its runs."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import mlflow
import requests
import sqlalchemy
from botocore.exceptions import BotoCoreError, ClientError
from mlflow.exceptions import MlflowException

from coldchain_registry.errors import Unavailable, UsageError
from coldchain_registry.mlflow.environment import Environment, with_variables
from coldchain_registry.mlflow.model_uri import without_login
from coldchain_registry.shortages import raise_if_shortage

EXPORT_EXPERIMENT = "coldchain-exports"

_NOT_GENERATIVE = {"mlflow.experimentKind": "custom_model_development"}
"""Without this, MLflow's UI opens an experiment on traces and judges, and not on its runs."""
_DATABASES = ("postgresql", "mysql", "mssql", "sqlite")
_CALLER_FAULTS = ("INVALID_PARAMETER_VALUE", "PERMISSION_DENIED", "UNAUTHENTICATED", "RESOURCE_DOES_NOT_EXIST")
_Found = TypeVar("_Found")
_TIMEOUT = "MLFLOW_HTTP_REQUEST_TIMEOUT"
_DEFAULTS = {  # with its own, MLflow takes four minutes to notice that the server is down
    _TIMEOUT: "9",
    "PGCONNECT_TIMEOUT": "9",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
}


def transferring() -> AbstractContextManager[None]:
    """A longer default time-out, since a server says nothing while it passes a large file on to its own store."""
    return with_variables({_TIMEOUT: "900"}, priority=-1)


def is_missing(error: MlflowException) -> bool:
    return bool(error.error_code == "RESOURCE_DOES_NOT_EXIST")


class Runs:
    """One MLflow. `artifact_root` is where our own experiments keep files when no server decides that."""

    def __init__(self, uri: str, artifact_root: Path | None = None, logins: Environment | None = None) -> None:
        self.uri = uri
        self._logins = logins or {}
        self.shown_uri = without_login(uri)
        self.artifact_root = artifact_root
        with self.translated():
            if uri.startswith(_DATABASES):  # MLflow itself would retry a dead database for minutes
                sqlalchemy.create_engine(uri, poolclass=sqlalchemy.NullPool).connect().close()
            elif uri.startswith(("http://", "https://")):
                self._require_answer()
            self.client = mlflow.MlflowClient(tracking_uri=uri, registry_uri=uri)

    def _require_answer(self) -> None:
        """Raise `Unavailable` after one time-out, where the client would wait twice. It reports any other fault."""
        seconds = float(os.environ[_TIMEOUT])
        try:
            requests.get(f"{self.shown_uri.rstrip('/')}/health", timeout=seconds, allow_redirects=False)
        except requests.Timeout as error:
            raise Unavailable(f"MLflow at {self.shown_uri} is unavailable: it does not answer.") from error
        except requests.RequestException:
            return

    @contextmanager
    def translated(self) -> Iterator[None]:
        """Every call to MLflow is made in this block. It sets the logins and time-outs, and translates errors."""
        try:
            with with_variables(_DEFAULTS, priority=-2), with_variables(self._logins):
                yield
        except MlflowException as error:
            raise_if_shortage(error)
            reason = error.message.replace(self.uri, self.shown_uri)
            if error.error_code in _CALLER_FAULTS:
                raise UsageError(f"MLflow at {self.shown_uri} refused the request: {reason}") from error
            raise Unavailable(f"MLflow at {self.shown_uri} is unavailable: {reason}") from error
        except (sqlalchemy.exc.ArgumentError, ModuleNotFoundError) as error:
            raise UsageError(f"Cannot open the MLflow database {self.shown_uri}: {error}") from error
        except (sqlalchemy.exc.DBAPIError, requests.RequestException, BotoCoreError, ClientError) as error:
            raise_if_shortage(error)
            raise Unavailable(f"MLflow at {self.shown_uri} is unavailable: {error}") from error

    def if_present(self, call: Callable[..., _Found], *arguments: Any) -> _Found | None:
        """The result of one of the client's calls, or None if what it names does not exist."""
        with self.translated():
            try:
                return call(*arguments)
            except MlflowException as error:
                if is_missing(error):
                    return None
                raise

    def has_run(self, run_id: str) -> bool:
        return self.if_present(self.client.get_run, run_id) is not None

    def experiment(self, name: str) -> str:
        """The id of an experiment, which is created if need be."""
        with self.translated():
            if self.client.get_experiment_by_name(name) is None:
                location = str(self.artifact_root / name) if self.artifact_root else None
                with suppress(MlflowException):  # a racer may have created it; the next read tells
                    self.client.create_experiment(name, artifact_location=location, tags=_NOT_GENERATIVE)
            experiment = self.client.get_experiment_by_name(name)
        if experiment is None:
            raise Unavailable(f"MLflow at {self.shown_uri} did not create the experiment {name!r}.")
        return str(experiment.experiment_id)

    @contextmanager
    def logging_to(self, experiment: str) -> Iterator[None]:
        """Point `mlflow.start_run` and the rest of MLflow's global interface at an experiment here, for a while."""
        wanted = {"MLFLOW_TRACKING_URI": self.uri, "MLFLOW_EXPERIMENT_ID": self.experiment(experiment)}
        uri_before = mlflow.get_tracking_uri() if mlflow.is_tracking_uri_set() else None
        with with_variables(wanted), self.translated(), transferring():
            mlflow.set_tracking_uri(self.uri)
            try:
                yield
            finally:
                mlflow.set_tracking_uri(uri_before)  # type: ignore[arg-type]

    def log_export_run(
        self, title: str, tags: Mapping[str, str], report: Path, copies: Mapping[str, Path]
    ) -> tuple[str, str]:
        """Record an export as a run, with a copy of some folders. Returns its id and where its artifacts are."""
        experiment = self.experiment(EXPORT_EXPERIMENT)
        with self.translated():
            run = self.client.create_run(experiment, tags=dict(tags), run_name=title).info
            try:
                self.client.log_artifact(run.run_id, str(report))
                for path, folder in copies.items():
                    with transferring():
                        self.client.log_artifacts(run.run_id, str(folder), path)
            except OSError as error:
                raise Unavailable(f"Cannot write MLflow's artifacts in {run.artifact_uri}: {error}") from error
            self.client.set_terminated(run.run_id)
        return run.run_id, run.artifact_uri
