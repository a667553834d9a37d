"""`pull`: a verified download."""

from dataclasses import replace
from pathlib import Path

from coldchain.config.settings import Config
from coldchain.workflows.services import Services
from coldchain_registry.bundle import Bundle
from coldchain_registry.bundle.folders import bundle_folder
from coldchain_registry.mlflow.model_uri import ModelUri
from coldchain_registry.promotion.aliases import find_record
from coldchain_registry.publish.registry import Registry
from coldchain_registry.publish.stored_bundle import fetch_bundle
from coldchain_registry.signing.keys import read_public_keys


def pull(model_uri: str, output: str | Path, *, key: str | Path | None = None, config: Config = None) -> Bundle:
    """Download an export, such as `models:/digits-frozen/1`, from the store to the folder `output`.

    An alias is resolved from the promotion log, and MLflow must agree. `key` is the one public key to accept for the
    bundle. The log's entries may be signed by it or by a trusted key.
    Raises `VerificationFailed`, and writes nothing, unless a trusted key signed exactly these files as this export.
    """
    uri, services = ModelUri.parse(model_uri), Services(config)
    with bundle_folder(Path(output)) as folder:
        given = read_public_keys([Path(key)] if key else [])
        registry = Registry(services.tracking, services.store, services.trust(given))
        record = find_record(registry, uri)
        bundle = fetch_bundle(
            replace(registry, trusted=registry.trusted.only(given)) if given else registry, record, folder
        )
    return bundle.model_copy(update={"folder": Path(output)})
