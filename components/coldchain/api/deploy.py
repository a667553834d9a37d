"""`deploy`: write an export where a model server polls for it."""

import logging
from functools import partial
from pathlib import Path

from coldchain.config.settings import Config
from coldchain.workflows.deploy import holder_of, write_to
from coldchain.workflows.services import Services, current_user
from coldchain_registry.deploy.deploying import Wanted
from coldchain_registry.deploy.destination import DEFAULT_KEEP, Destination
from coldchain_registry.deploy.records import DeployResult
from coldchain_registry.mlflow.model_uri import ModelUri
from coldchain_registry.promotion.aliases import find_record, open_log
from coldchain_registry.promotion.moves import require_text
from coldchain_registry.publish.exports import version_record
from coldchain_registry.publish.stored_bundle import verify_stored

log = logging.getLogger(__name__)


def deploy(
    model_uri: str,
    to: str | Path,
    layout: str,
    *,
    keep: int | None = None,
    by: str | None = None,
    config: Config = None,
) -> DeployResult:
    """Verify an export, and make it the highest version under `TO/NAME`, unless it is that already.

    `to` is a folder or `s3://bucket/prefix`. The layout `tfserving` serves the savedmodel variant, and `triton` the
    onnx one. `keep` versions stay: by default as many as a policy says for this place, or else 3.
    Raises `VerificationFailed`, and writes nothing, unless a trusted key signed the export.
    """
    uri, services, by = ModelUri.parse(model_uri), Services(config), by or current_user()
    require_text(by)
    destination = Destination.of(to=str(to), layout=layout, keep=DEFAULT_KEEP if keep is None else keep)
    destination = destination.anchored(Path.cwd())
    for alias, managed in services.settings.destinations().get(uri.name, []):
        if managed.to == destination.to:
            destination = destination.model_copy(update={"keep": keep or managed.keep})
            if alias != uri.alias:
                log.warning("The policy keeps %s in step with %s, so reconcile will put its holder back.", to, alias)
    registry = services.registry
    log.info("Verifying %s", uri)
    if uri.alias:
        verify_stored(registry, find_record(registry, uri))
        choose = partial(holder_of, open_log(registry, uri.name)[1], uri.alias)
    else:
        version = registry.tracking.resolve(uri)
        choose = partial(
            Wanted, verify_stored(registry, version_record(registry.store, version)).record, version.number
        )
    return write_to(services, registry, uri.name, destination, choose, by)
