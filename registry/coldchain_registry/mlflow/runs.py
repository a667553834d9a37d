"""The connection to MLflow, with its failures turned into ours, and what we read and write of its runs."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import unquote

import mlflow
import requests
from botocore.exceptions import BotoCoreError, ClientError
from mlflow.exceptions import MlflowException

from coldchain_registry.aws import code_of
from coldchain_registry.errors import PermissionDenied, Unavailable, UsageError
from coldchain_registry.mlflow import private
from coldchain_registry.mlflow.environment import Environment, with_variables
from coldchain_registry.mlflow.model_uri import without_login
from coldchain_registry.shortages import raise_if_shortage

_NOT_GENERATIVE = {"mlflow.experimentKind": "custom_model_development"}
"""Without this, MLflow's UI opens an experiment on traces and judges, and not on its runs."""
_DATABASES = ("postgresql", "mysql", "mssql", "sqlite")
_CALLER_FAULTS = ("INVALID_PARAMETER_VALUE", "UNAUTHENTICATED", "RESOURCE_DOES_NOT_EXIST")
_MISSING = ("RESOURCE_DOES_NOT_EXIST", "NOT_FOUND", "ENDPOINT_NOT_FOUND")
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
    """Whether what was named does not exist, or is of a kind that this server does not have."""
    return error.error_code in _MISSING


def pages(search: Callable[..., Any], *query: Any, size: int = 1000) -> Iterator[Any]:
    """All that one of the client's searches finds."""
    token = None
    while True:
        page = search(*query, max_results=size, page_token=token)
        yield from page
        if not (token := page.token):
            return


def _with_database_error(name: str, *others: type[Exception]) -> tuple[type[Exception], ...]:
    """`others`, and one of SQLAlchemy's errors if that is in use. A client of a server never imports it."""
    return (*others, getattr(sys.modules["sqlalchemy.exc"], name)) if "sqlalchemy.exc" in sys.modules else others


class Runs:
    """One MLflow. `artifact_root` is where our own experiments keep files when no server decides that."""

    def __init__(
        self,
        uri: str,
        artifact_root: Path | None = None,
        logins: Environment | None = None,
        registry_uri: str | None = None,
    ) -> None:
        self.uri, self.registry_uri = uri, registry_uri or uri
        self._logins = logins or {}
        self.shown_uri, self.shown_registry = without_login(uri), without_login(self.registry_uri)
        self.place = self.shown_uri + (f", with its registry at {self.shown_registry}," * (self.registry_uri != uri))
        self.is_server = uri.startswith(("http://", "https://", "databricks"))
        self.artifact_root = artifact_root
        with self.translated():
            for address in dict.fromkeys([uri, self.registry_uri]):
                self._require_answer(address)
            self.client: Any = mlflow.MlflowClient(tracking_uri=uri, registry_uri=self.registry_uri)

    def _require_answer(self, uri: str) -> None:
        """Raise `Unavailable` after one time-out, where MLflow would try again. Its client reports any other fault."""
        if uri.startswith(_DATABASES):
            import sqlalchemy

            sqlalchemy.create_engine(uri, poolclass=sqlalchemy.pool.NullPool).connect().close()
        elif uri.startswith(("http://", "https://")):
            shown, seconds = without_login(uri), float(os.environ[_TIMEOUT])
            try:
                requests.get(f"{shown.rstrip('/')}/health", timeout=seconds, allow_redirects=False)
            except requests.Timeout as error:
                raise Unavailable(f"MLflow at {shown} is unavailable: it does not answer.") from error
            except requests.RequestException:
                return

    @contextmanager
    def translated(self, doing: str | None = None) -> Iterator[None]:
        """Every call to MLflow is made in this block. It sets the logins and time-outs, and translates errors.

        `doing` is for the message if the server does not allow it.
        """
        try:
            with with_variables(_DEFAULTS, priority=-2), with_variables(self._logins):
                yield
        except MlflowException as error:
            raise_if_shortage(error)
            reason = error.message.replace(self.uri, self.shown_uri).replace(self.registry_uri, self.shown_registry)
            if error.error_code == "PERMISSION_DENIED":
                what = f"does not allow this user to {doing}." if doing else f"refused the request: {reason}"
                raise PermissionDenied(f"MLflow at {self.place} {what}") from error
            if error.error_code in _CALLER_FAULTS:
                raise UsageError(f"MLflow at {self.place} refused the request: {reason}") from error
            raise Unavailable(f"MLflow at {self.place} is unavailable: {reason}") from error
        except _with_database_error("ArgumentError", ModuleNotFoundError) as error:
            raise UsageError(f"Cannot open the MLflow database {self.place.rstrip(',')}: {error}") from error
        except _with_database_error("DBAPIError", requests.RequestException, BotoCoreError, ClientError) as error:
            raise_if_shortage(error)
            if getattr(getattr(error, "response", None), "status_code", None) == 403:
                raise PermissionDenied(f"MLflow at {self.place} refused the request: {error}") from error
            raise Unavailable(f"MLflow at {self.place} is unavailable: {error}") from error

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

    def entries(self, location: str, path: str | None = None) -> list[Any]:
        """What is directly in a folder of artifacts. A folder that is gone, even with its bucket, is empty."""

        def listed() -> Any:
            try:
                return private.artifact_repository(location, self.uri, self.registry_uri).list_artifacts(path)
            except ClientError as error:
                if code_of(error) != "NoSuchBucket":
                    raise
            return None

        return list(self.if_present(listed) or [])

    def has_files(self, location: str) -> bool:
        parent, _, name = location.rstrip("/").rpartition("/")
        return any(entry.path.rpartition("/")[2] in (name, unquote(name)) for entry in self.entries(parent))

    def experiment(self, name: str) -> str:
        """The id of an experiment, which is created if need be."""
        return str(self.ensure_experiment(name).experiment_id)

    def ensure_experiment(self, name: str) -> Any:
        with suppress(PermissionDenied), self.translated():  # a server may say that of one that does not exist
            if experiment := self.client.get_experiment_by_name(name):
                return experiment
        location = str(self.artifact_root / name) if self.artifact_root else None
        with self.translated():
            try:
                self.client.create_experiment(name, artifact_location=location, tags=_NOT_GENERATIVE)
            except MlflowException:
                if self.client.get_experiment_by_name(name) is None:  # or else a racer has created it
                    raise
            return self.client.get_experiment_by_name(name)

    @contextmanager
    def logging_to(self, experiment: str) -> Iterator[None]:
        """Point `mlflow.start_run` and the rest of MLflow's global interface at an experiment here, for a while."""
        wanted = {"MLFLOW_TRACKING_URI": self.uri, "MLFLOW_EXPERIMENT_ID": self.experiment(experiment)}
        wanted |= {"MLFLOW_REGISTRY_URI": self.registry_uri} if self.registry_uri != self.uri else {}
        uri_before = mlflow.get_tracking_uri() if mlflow.is_tracking_uri_set() else None
        with with_variables(wanted), self.translated(), transferring():
            mlflow.set_tracking_uri(self.uri)
            try:
                yield
            finally:
                mlflow.set_tracking_uri(uri_before)  # type: ignore[arg-type]
