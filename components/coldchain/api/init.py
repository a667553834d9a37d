"""`init`: create whatever the settings do not name."""

from pathlib import Path

from coldchain.config.settings import Config
from coldchain.workflows.services import Services
from coldchain_registry.bundle import Record
from coldchain_registry.errors import UsageError


class Setup(Record):
    tracking_uri: str
    store: str
    key_id: str
    trusted_keys: Path


def init(*, config: Config = None) -> Setup:
    """Create the SQLite MLflow, the folder store and the signing key, each unless it is configured or exists."""
    services = Services(config)
    key = services.signer
    location = services.store.url("").rstrip("/")
    if not location.startswith("s3://"):
        try:
            Path(location).mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(f"Cannot create the store {location}: {error.strerror}.") from error
    return Setup(
        tracking_uri=services.tracking.shown_uri, store=location, key_id=key.id, trusted_keys=services.trusted_folder
    )
