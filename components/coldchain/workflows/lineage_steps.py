"""What an export or a move of an alias read and wrote, named as OpenLineage names datasets."""

import logging
from datetime import datetime

from coldchain.workflows.openlineage import Dataset, Step, is_configured, send
from coldchain.workflows.services import Services
from coldchain_registry.errors import ColdchainError
from coldchain_registry.mlflow.model_uri import ModelUri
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
        inputs.append(Dataset("coldchain", f"samples/{manifest.source.name}", samples["sha256"]))
    outputs = [_bundle(services, export.digest), _in_mlflow(services, export.uri, export.digest)]
    _announce(services, Step(f"export.{export.name}", started, inputs, outputs))


def announce_move(services: Services, promotion: Promotion) -> None:
    if promotion.outcome != "moved" or (entry := promotion.entry) is None:
        return
    digest = entry.holder.bundle
    inputs = [_bundle(services, digest), _in_mlflow(services, str(ModelUri(entry.name, promotion.version)), digest)]
    alias = _in_mlflow(services, str(ModelUri(entry.name, alias=entry.alias)), digest)
    _announce(services, Step(f"{entry.action}.{entry.name}.{entry.alias}", entry.time, inputs, [alias]))


def _announce(services: Services, step: Step) -> None:
    if services.lineage_steps is not None:
        services.lineage_steps.append(step)
    elif is_configured():
        send(step)


def _in_mlflow(services: Services, uri: str, digest: str) -> Dataset:
    return Dataset(services.tracking.shown_uri, uri, digest)


def _bundle(services: Services, digest: str) -> Dataset:
    url = services.store.url(f"bundles/{digest}")
    if not url.startswith("s3://"):
        return Dataset("file", url, digest)
    bucket, _, key = url.removeprefix("s3://").partition("/")
    return Dataset(f"s3://{bucket}", key, digest)
