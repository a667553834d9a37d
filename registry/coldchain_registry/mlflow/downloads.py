"""Copying a model's files from MLflow, and telling files that are gone from a store that is down."""

import shutil
from pathlib import Path

import mlflow
from botocore.exceptions import ClientError
from mlflow.exceptions import MlflowException

from coldchain_registry.aws import code_of
from coldchain_registry.errors import Refused
from coldchain_registry.mlflow import private
from coldchain_registry.mlflow.entities import Source
from coldchain_registry.mlflow.runs import Runs, is_missing, transferring
from coldchain_registry.shortages import raise_if_shortage, require_temporary_room
from coldchain_registry.signing.signatures import MLFLOW_DOWNLOAD_NOTE

_EXPIRED = ("404", "NoSuchKey", "NoSuchBucket", "InvalidObjectState")  # the last is an object in Glacier


def download(runs: Runs, source: Source, location: str, folder: Path) -> None:
    """Copy the files at `location` to `folder`, without what downloading or loading them adds."""
    folder.mkdir(parents=True)
    empty = f"Cannot export {source.uri}: its files at {source.source} are missing or empty."
    with runs.translated():
        try:
            with transferring(), private.addressing(runs.uri, runs.registry_uri) as servers:
                copy = mlflow.artifacts.download_artifacts(location, dst_path=str(folder), **servers)
        except (MlflowException, ClientError, FileNotFoundError) as error:
            causes = [error, *private.failed_downloads(error)]
            for cause in causes:
                raise_if_shortage(cause, folder)
            require_temporary_room()  # for a runs:/ source, MLflow drops the cause and says that there are no files
            if any(map(_says_gone, causes)) or _are_gone(runs, location, error):
                raise Refused(empty) from error
            if isinstance(error, MlflowException) and is_missing(error):
                raise MlflowException(f"the files at {location} are there, but could not be fetched") from error
            raise
    if Path(copy).is_dir() and Path(copy).resolve() != folder.resolve():  # some stores add a level
        nested = Path(copy).rename(folder.with_name(f"{folder.name}.nested"))
        shutil.rmtree(folder)
        nested.rename(folder)
    (folder / MLFLOW_DOWNLOAD_NOTE).unlink(missing_ok=True)
    for cache in list(folder.rglob("__pycache__")):
        shutil.rmtree(cache)
    if not any(path.is_file() for path in folder.rglob("*")):
        raise Refused(empty)


def _says_gone(error: Exception) -> bool:
    return isinstance(error, FileNotFoundError) or (isinstance(error, ClientError) and code_of(error) in _EXPIRED)


def _are_gone(runs: Runs, location: str, error: Exception) -> bool:
    """Asked of a listing, since MLflow's errors mislead both ways: a server gives 500 for a file that S3 lacks."""
    if location.startswith("models:"):
        return isinstance(error, MlflowException) and is_missing(error)
    if location.startswith("runs:"):
        run_id, _, path = location.removeprefix("runs:").lstrip("/").partition("/")
        if (run := runs.if_present(runs.client.get_run, run_id)) is None:
            return True
        location = f"{run.info.artifact_uri}/{path}"
    return not runs.has_files(location)
