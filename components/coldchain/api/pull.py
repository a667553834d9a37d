"""`pull`: a verified download."""

from pathlib import Path

from coldchain.services import Services
from coldchain.settings import Config
from coldchain_registry.bundle import Bundle
from coldchain_registry.exports import fetch_bundle, find_record
from coldchain_registry.folders import bundle_folder
from coldchain_registry.model_uri import ModelUri


def pull(model_uri: str, output: str | Path, *, config: Config = None) -> Bundle:
    """Download an export, such as `models:/digits-frozen/1`, from the store to the folder `output`.

    Raises `VerificationFailed`, and writes nothing, unless a trusted key signed exactly these files as this export.
    """
    uri, services = ModelUri.parse(model_uri), Services(config)
    with bundle_folder(Path(output)) as folder:
        record = find_record(services.tracking, services.store, uri)
        bundle = fetch_bundle(services.store, record, services.trusted, folder)
    return bundle.model_copy(update={"folder": Path(output)})
