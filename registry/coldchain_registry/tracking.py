"""All access to MLflow, with its failures turned into ours."""

import math
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import mlflow
import requests
import sqlalchemy
from botocore.exceptions import BotoCoreError, ClientError
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from coldchain_registry.bundle import Dataset, TrainingRun
from coldchain_registry.errors import Refused, Unavailable, UsageError, suggestion
from coldchain_registry.model_uri import ModelUri
from coldchain_registry.signing import MLFLOW_DOWNLOAD_NOTE

EXPORT_EXPERIMENT = "coldchain-exports"

# With its defaults, MLflow takes four minutes to notice that the server is down.
_PATIENCE = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "12",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
}
_DATABASES = ("postgresql", "mysql", "mssql", "sqlite")
_CALLER_FAULTS = ("INVALID_PARAMETER_VALUE", "PERMISSION_DENIED", "UNAUTHENTICATED", "RESOURCE_DOES_NOT_EXIST")


@dataclass(frozen=True)
class Version:
    """A registered model version, the same whether it was read from a database or over HTTP."""

    name: str
    number: int
    created_ms: int
    source: str
    run_id: str | None
    tags: Mapping[str, str]

    @property
    def uri(self) -> str:
        return str(ModelUri(self.name, self.number))


def _version(raw: ModelVersion) -> Version:
    return Version(raw.name, int(raw.version), raw.creation_timestamp, raw.source or "", raw.run_id or None, raw.tags)


def _is_missing(error: MlflowException) -> bool:
    return bool(error.error_code == "RESOURCE_DOES_NOT_EXIST")


class Tracking:
    """One MLflow. `artifact_root` is where our own experiments keep files when no server decides that."""

    def __init__(self, uri: str, artifact_root: Path | None = None) -> None:
        for name, value in _PATIENCE.items():
            os.environ.setdefault(name, value)
        self.uri = uri
        self.shown_uri = re.sub(r"//[^/]*@", "//", uri)
        self.artifact_root = artifact_root
        with self.translated():
            if uri.startswith(_DATABASES):  # MLflow itself would retry a dead database for minutes
                sqlalchemy.create_engine(uri, poolclass=sqlalchemy.NullPool).connect().close()
            self.client = mlflow.MlflowClient(tracking_uri=uri, registry_uri=uri)

    @contextmanager
    def translated(self) -> Iterator[None]:
        try:
            yield
        except MlflowException as error:
            reason = error.message.replace(self.uri, self.shown_uri)
            if error.error_code in _CALLER_FAULTS:
                raise UsageError(f"MLflow at {self.shown_uri} refused the request: {reason}") from error
            raise Unavailable(f"MLflow at {self.shown_uri} is unavailable: {reason}") from error
        except (sqlalchemy.exc.ArgumentError, ModuleNotFoundError) as error:
            raise UsageError(f"Cannot open the MLflow database {self.shown_uri}: {error}") from error
        except (sqlalchemy.exc.DBAPIError, requests.RequestException, BotoCoreError, ClientError) as error:
            raise Unavailable(f"MLflow at {self.shown_uri} is unavailable: {error}") from error

    def aliases(self, name: str) -> dict[str, int]:
        """A model's aliases. Raises `UsageError` if there is no such model."""
        with self.translated():
            try:
                model = self.client.get_registered_model(name)
            except MlflowException as error:
                if not _is_missing(error):
                    raise
                known = [model.name for model in self.client.search_registered_models(max_results=1000)]
                message = f"MLflow at {self.shown_uri} has no model named {name!r}.{suggestion(name, known)}"
                raise UsageError(message) from error
        return {alias: int(number) for alias, number in model.aliases.items()}

    def resolve(self, uri: ModelUri) -> Version:
        aliases = self.aliases(uri.name)
        if uri.alias and uri.alias not in aliases:
            raise UsageError(f"Model {uri.name!r} has no alias {uri.alias!r}.{suggestion(uri.alias, aliases)}")
        number = aliases[uri.alias] if uri.alias else uri.version
        with self.translated():
            try:
                return _version(self.client.get_model_version(uri.name, str(number)))
            except MlflowException as error:
                if not _is_missing(error):
                    raise
                raise UsageError(f"Model {uri.name!r} has no version {number}.") from error

    def tagged(self, tag: str, digest: str) -> list[Version]:
        """Versions of any model whose `tag` is the hexadecimal `digest`, lowest number first."""
        query = f"tags.`{tag}` = '{bytes.fromhex(digest).hex()}'"
        found: list[Version] = []
        token = None
        with self.translated():
            while True:
                page = self.client.search_model_versions(query, max_results=1000, page_token=token)
                found += map(_version, page)
                if not (token := page.token):
                    return sorted(found, key=lambda version: version.number)

    def download(self, version: Version, folder: Path) -> None:
        """Copy a version's files to `folder`, without what downloading or loading them adds."""
        folder.mkdir(parents=True)
        empty = f"Cannot export {version.uri}: its files at {version.source} are missing or empty."
        with self.translated():
            try:
                location = self.client.get_model_version_download_uri(version.name, str(version.number))
                copy = mlflow.artifacts.download_artifacts(
                    location, dst_path=str(folder), tracking_uri=self.uri, registry_uri=self.uri
                )
            except MlflowException as error:
                if _is_missing(error) or "No such file" in error.message or "RESOURCE_DOES_NOT" in error.message:
                    raise Refused(empty) from error
                raise
            except FileNotFoundError as error:
                raise Refused(empty) from error
        if Path(copy).is_dir() and Path(copy).resolve() != folder.resolve():  # some stores add a level
            nested = Path(copy).rename(folder.with_name(f"{folder.name}.nested"))
            shutil.rmtree(folder)
            nested.rename(folder)
        (folder / MLFLOW_DOWNLOAD_NOTE).unlink(missing_ok=True)
        for cache in list(folder.rglob("__pycache__")):
            shutil.rmtree(cache)
        if not any(path.is_file() for path in folder.rglob("*")):
            raise Refused(empty)

    def training_run(self, version: Version) -> TrainingRun | None:
        """The run that trained a version, if MLflow still has it."""
        with self.translated():
            try:
                run_id = version.run_id
                if not run_id and version.source.startswith("models:/m-"):
                    run_id = self.client.get_logged_model(version.source.removeprefix("models:/")).source_run_id
                if not run_id:
                    return None
                run = self.client.get_run(run_id)
            except MlflowException as error:
                if _is_missing(error):
                    return None
                raise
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
            run_id=run_id,
            git_commit=run.data.tags.get("mlflow.source.git.commit"),
            user=run.data.tags.get("mlflow.user"),
            parameters=run.data.params,
            metrics={name: value for name, value in run.data.metrics.items() if math.isfinite(value)},
            datasets=datasets,
        )

    def experiment(self, name: str) -> str:
        """The id of an experiment, which is created if need be."""
        with self.translated():
            if self.client.get_experiment_by_name(name) is None:
                location = str(self.artifact_root / name) if self.artifact_root else None
                with suppress(MlflowException):  # a racer may have created it; the next read tells
                    self.client.create_experiment(name, artifact_location=location)
            experiment = self.client.get_experiment_by_name(name)
        if experiment is None:
            raise Unavailable(f"MLflow at {self.shown_uri} did not create the experiment {name!r}.")
        return str(experiment.experiment_id)

    @contextmanager
    def logging_to(self, experiment: str) -> Iterator[None]:
        """Point `mlflow.start_run` and the rest of MLflow's global interface at an experiment here, for a while."""
        wanted = {"MLFLOW_TRACKING_URI": self.uri, "MLFLOW_EXPERIMENT_ID": self.experiment(experiment)}
        before = {name: os.environ.get(name) for name in wanted}
        uri_before = mlflow.get_tracking_uri() if mlflow.is_tracking_uri_set() else None
        mlflow.set_tracking_uri(self.uri)
        os.environ.update(wanted)
        try:
            with self.translated():
                yield
        finally:
            mlflow.set_tracking_uri(uri_before)  # type: ignore[arg-type]
            for name, value in before.items():
                os.environ.pop(name, None)
                os.environ.update({} if value is None else {name: value})

    def log_export_run(self, title: str, tags: Mapping[str, str], report: Path, copy: Path | None) -> tuple[str, str]:
        """Record an export as a run. Returns its id, and the location that `copy` is logged to."""
        experiment = self.experiment(EXPORT_EXPERIMENT)
        with self.translated():
            run = self.client.create_run(experiment, tags=dict(tags), run_name=title).info
            self.client.log_artifact(run.run_id, str(report))
            if copy:
                self.client.log_artifacts(run.run_id, str(copy), "bundle")
            self.client.set_terminated(run.run_id)
        return run.run_id, f"{run.artifact_uri}/bundle"

    def create_version(self, name: str, source: str, run_id: str, tags: Mapping[str, str], description: str) -> None:
        with self.translated():
            try:
                self.client.create_registered_model(name, description="Frozen, checked and signed by Coldchain.")
            except MlflowException as error:
                if error.error_code != "RESOURCE_ALREADY_EXISTS":
                    raise
            self.client.create_model_version(name, source, run_id, dict(tags), description=description)

    def delete_version(self, version: Version) -> None:
        with self.translated():
            try:
                self.client.delete_model_version(version.name, str(version.number))
            except MlflowException as error:
                if not _is_missing(error):
                    raise

    def set_tag(self, name: str, number: int, tag: str, value: str) -> None:
        with self.translated():
            try:
                self.client.set_model_version_tag(name, str(number), tag, value)
            except MlflowException as error:
                if error.error_code != "BAD_REQUEST":  # what the loser of a race to set it first is told
                    raise
                self.client.set_model_version_tag(name, str(number), tag, value)
