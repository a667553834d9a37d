"""`pull`: a verified download."""

from pathlib import Path

from coldchain.services import Services
from coldchain.settings import Config
from coldchain_registry.aliases import find_record
from coldchain_registry.bundle import Bundle
from coldchain_registry.folders import bundle_folder
from coldchain_registry.model_uri import ModelUri
from coldchain_registry.stored_bundle import fetch_bundle


def pull(model_uri: str, output: str | Path, *, config: Config = None) -> Bundle:
    """Download an export, such as `models:/digits-frozen/1`, from the store to the folder `output`.

    An alias is resolved from the promotion log, and MLflow must agree.
    Raises `VerificationFailed`, and writes nothing, unless a trusted key signed exactly these files as this export.
    """
    uri, services = ModelUri.parse(model_uri), Services(config)
    with bundle_folder(Path(output)) as folder:
        registry = services.registry
        bundle = fetch_bundle(registry, find_record(registry, uri), folder)
    return bundle.model_copy(update={"folder": Path(output)})
