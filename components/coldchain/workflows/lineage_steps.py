"""What an export, a move of an alias or a deployment read and wrote, named as OpenLineage names datasets."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from coldchain.workflows.openlineage import Dataset, Step, is_configured, send
from coldchain.workflows.services import Services
from coldchain_registry.deploy.records import DeployResult
from coldchain_registry.errors import ColdchainError
from coldchain_registry.mlflow.model_uri import EXPORT_SUFFIX, ModelUri
from coldchain_registry.promotion.moves import Promotion
from coldchain_registry.publish.exports import parse_record, record_key
from coldchain_registry.publish.publishing import Export
from coldchain_registry.publish.stored_bundle import read_manifest

log = logging.getLogger(__name__)


def announce_export(services: Services, export: Export, started: datetime) -> None:
    if services.lineage_steps is None and not is_configured():
        return
    try:
        record = parse_record(export.key, b"".join(services.store.chunks(record_key(export.key))))
        manifest = read_manifest(services.store, record)
    except ColdchainError as error:
        log.warning("No lineage was sent for %s: %s", export.uri, error)
        return
    inputs = [_in_mlflow(services, export.source, manifest.source.digest)]
    if samples := manifest.recipe.get("samples"):  # a bundle records their digest, and not their path
        inputs.append(Dataset("coldchain", f"samples/{export.name.removesuffix(EXPORT_SUFFIX)}", samples["sha256"]))
    outputs = [_bundle(services, export.digest), _in_mlflow(services, export.uri, export.digest)]
    _announce(services, Step(f"export.{export.name}", started, inputs, outputs))


def announce_move(services: Services, promotion: Promotion) -> None:
    if promotion.outcome != "moved" or (entry := promotion.entry) is None:
        return
    digest = entry.holder.bundle
    inputs = [_bundle(services, digest), _in_mlflow(services, str(ModelUri(entry.name, promotion.version)), digest)]
    alias = _in_mlflow(services, str(ModelUri(entry.name, alias=entry.alias)), digest)
    _announce(services, Step(f"{entry.action}.{entry.name}.{entry.alias}", entry.time, inputs, [alias]))


def announce_deployment(services: Services, result: DeployResult, started: datetime) -> None:
    if result.outcome != "deployed" or not (digest := result.digest):
        return
    inputs = [_bundle(services, digest), _in_mlflow(services, str(ModelUri(result.name, result.version)), digest)]
    _announce(services, Step(f"deploy.{result.name}", started, inputs, [_stored(f"{result.to}/{result.name}", digest)]))


@contextmanager
def announcing_failure(services: Services, job: str) -> Iterator[None]:
    """Tell the collector if the block raises. In Airflow the provider does that, for the whole task."""
    started = datetime.now(UTC)
    try:
        yield
    except Exception as error:
        if services.lineage_steps is None and is_configured():
            send(Step(job, started, [], [], error=str(error) or type(error).__name__))
        raise


def _announce(services: Services, step: Step) -> None:
    if services.lineage_steps is not None:
        services.lineage_steps.append(step)
    elif is_configured():
        send(step)


def _in_mlflow(services: Services, uri: str, digest: str) -> Dataset:
    return Dataset(services.tracking.shown_registry, uri, digest)


def _bundle(services: Services, digest: str) -> Dataset:
    return _stored(services.store.url(f"bundles/{digest}"), digest)


def _stored(url: str, digest: str) -> Dataset:
    if not url.startswith("s3://"):
        return Dataset("file", url, digest)
    bucket, _, key = url.removeprefix("s3://").partition("/")
    return Dataset(f"s3://{bucket}", key, digest)
