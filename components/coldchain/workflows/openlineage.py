"""Telling an OpenLineage collector of work that has ended. Nothing here fails that work, or holds it up for long."""

import logging
import os
import threading
import uuid
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from coldchain_registry.mlflow.environment import environment_lock

log = logging.getLogger(__name__)

PRODUCER = "urn:coldchain"
WAIT_SECONDS = 10.0
_VARIABLES = ("OPENLINEAGE_URL", "OPENLINEAGE_CONFIG", "OPENLINEAGE__TRANSPORT")


@dataclass(frozen=True)
class Dataset:
    namespace: str
    name: str
    digest: str


@dataclass(frozen=True)
class Step:
    job: str
    started: datetime
    inputs: list[Dataset]
    outputs: list[Dataset]
    error: str | None = None


def is_configured() -> bool:
    with environment_lock:
        return any(value and name.startswith(_VARIABLES) for name, value in os.environ.items())


def send(step: Step) -> None:
    """Send the step's events, or warn. The client's own retries could take minutes, so they run in a thread."""
    sender = threading.Thread(target=_send, args=(step,), daemon=True)
    sender.start()
    sender.join(WAIT_SECONDS)
    if sender.is_alive():
        log.warning("The lineage of %s may be lost: the collector did not take it in %g s.", step.job, WAIT_SECONDS)


def datasets_of(steps: Iterable[Step]) -> dict[str, list[Any]]:
    """The steps' `inputs` and `outputs` as the client's objects, each with its digest as its version."""
    from openlineage.client.event_v2 import InputDataset, OutputDataset
    from openlineage.client.facet_v2 import dataset_version_dataset as versions

    def converted(kind: Any, dataset: Dataset) -> Any:
        version = versions.DatasetVersionDatasetFacet(datasetVersion=dataset.digest, producer=PRODUCER)
        return kind(namespace=dataset.namespace, name=dataset.name, facets={"version": version})

    found: dict[str, list[Any]] = {"inputs": [], "outputs": []}
    for step in steps:
        found["inputs"] += [converted(InputDataset, dataset) for dataset in step.inputs]
        found["outputs"] += [converted(OutputDataset, dataset) for dataset in step.outputs]
    return found


def _send(step: Step) -> None:
    try:
        from openlineage.client import OpenLineageClient
        from openlineage.client.event_v2 import Job, Run, RunEvent, RunState
        from openlineage.client.facet_v2 import error_message_run

        client, run_id = OpenLineageClient(), str(uuid.uuid4())
        job = Job(namespace=os.environ.get("OPENLINEAGE_NAMESPACE") or "coldchain", name=step.job)
        end = RunState.FAIL if step.error else RunState.COMPLETE
        for state, time in ((RunState.START, step.started), (end, datetime.now(UTC))):
            run = Run(runId=run_id)
            if step.error and state is end:
                facet = error_message_run.ErrorMessageRunFacet(step.error, "python", producer=PRODUCER)
                run = Run(runId=run_id, facets={"errorMessage": facet})
            datasets: dict[str, Any] = datasets_of([step])
            client.emit(
                RunEvent(eventType=state, eventTime=time.isoformat(), run=run, job=job, producer=PRODUCER, **datasets)
            )
        client.close(WAIT_SECONDS)
    except ImportError as error:
        log.warning("No lineage was sent: %s. Install with: pip install 'coldchain[openlineage]'", error)
    except Exception as error:  # each transport has errors of its own
        log.warning("The lineage of %s was not sent: %s", step.job, error)
