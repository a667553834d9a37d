"""The run that records an export, in an experiment that this user may write to."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from coldchain_registry.errors import PermissionDenied, Unavailable
from coldchain_registry.mlflow import private
from coldchain_registry.mlflow.runs import Runs, transferring

logger = logging.getLogger(__name__)

EXPORT_EXPERIMENT = "coldchain-exports"
_MAX_EXPERIMENTS = 100


def experiment_names(runs: Runs) -> Iterator[str]:
    """`coldchain-exports`, then `coldchain-exports-2` and so on, for when one is deleted or is another user's."""
    first = f"/Shared/{EXPORT_EXPERIMENT}" if runs.uri.startswith("databricks") else EXPORT_EXPERIMENT
    yield first
    yield from (f"{first}-{number}" for number in range(2, _MAX_EXPERIMENTS + 1))


def log_export_run(
    runs: Runs, title: str, tags: Mapping[str, str], report: Path, copies: Mapping[str, Path]
) -> tuple[str | None, str | None]:
    """Record an export as a run, with a copy of some folders. Returns its id and where its artifacts are.

    Both are None if this user may log nowhere, and there is nothing to copy.
    """
    if (run := _create_run(runs, title, tags)) is None:
        problem = f"This user may neither log to the experiment {EXPORT_EXPERIMENT} nor create another"
        if copies:
            raise PermissionDenied(f"{problem}, so MLflow cannot be given its copy. Grant EDIT on that experiment.")
        logger.warning("%s, so the export has no run in MLflow. Its report is in the bundle.", problem)
        return None, None
    with runs.translated():
        try:
            artifacts = private.artifact_repository(run.artifact_uri, runs.uri, runs.registry_uri)
            artifacts.log_artifact(str(report))
            for path, folder in copies.items():
                with transferring():
                    artifacts.log_artifacts(str(folder), path)
        except OSError as error:
            raise Unavailable(f"Cannot write MLflow's artifacts in {run.artifact_uri}: {error}") from error
        runs.client.set_terminated(run.run_id)
    return run.run_id, run.artifact_uri


def _create_run(runs: Runs, title: str, tags: Mapping[str, str]) -> Any:
    for place, name in enumerate(experiment_names(runs)):
        with suppress(PermissionDenied), runs.translated():
            if (experiment := runs.ensure_experiment(name)).lifecycle_stage == "active":
                run = runs.client.create_run(experiment.experiment_id, tags=dict(tags), run_name=title).info
                if place:
                    logger.warning(
                        "%s is deleted or closed to this user, so the run is in %s.", EXPORT_EXPERIMENT, name
                    )
                return run
    return None
