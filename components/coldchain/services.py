"""MLflow, the store and the keys that the settings name, with the embedded default for each that they do not."""

import getpass
import logging
import os
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from coldchain.settings import Config, load_settings
from coldchain_registry import embedded
from coldchain_registry.errors import UsageError
from coldchain_registry.keys import SigningKey, TrustedKeys, read_public_keys
from coldchain_registry.registry import Registry
from coldchain_registry.store import Store, open_store

if TYPE_CHECKING:
    from coldchain_registry.tracking import Tracking

log = logging.getLogger(__name__)


class Services:
    """Each service is opened, or created, on first use."""

    def __init__(self, config: Config = None) -> None:
        self.settings = load_settings(config)
        self.home = self.settings.home.resolve()
        self.store_location = self.settings.store or str(self.home / "store")
        self.trusted_folder = self.settings.trusted_keys or self.home / "keys" / "trusted"

    @cached_property
    def tracking(self) -> "Tracking":
        from coldchain_registry.tracking import Tracking  # MLflow takes seconds to import

        if uri := self.settings.tracking_uri:
            return Tracking(uri)
        database, artifacts = self._made_home() / "mlflow.db", self.home / "artifacts"
        if not database.exists():
            log.info("Creating the MLflow database %s", database)
            embedded.create_database(database, artifacts)
        return Tracking(f"sqlite:///{database}", artifacts)

    @cached_property
    def store(self) -> Store:
        return open_store(self.store_location)

    @cached_property
    def signing_key(self) -> SigningKey:
        if key := self._configured_key():
            return key
        if self.store_location.startswith("s3://"):
            raise UsageError(
                f"The store {self.store_location} is shared, so it needs a signing key that every worker shares.\n"
                "  Make one with `openssl ecparam -name prime256v1 -genkey -noout -out signing.pem`,\n"
                "  and name it in COLDCHAIN_SIGNING_KEY or as signing_key in coldchain.toml."
            )
        file = self._made_home() / "keys" / "signing.pem"
        embedded.create_file(file, SigningKey.generate().private_pem, mode=0o600)
        key = _read_key(file)
        embedded.create_file(self.home / "keys" / "trusted" / f"{key.id[:16]}.pem", key.public_pem)
        return key

    @property
    def trusted(self) -> TrustedKeys:
        """The public keys in the trusted folder, and our own. Asking for them never generates a key."""
        if self.settings.trusted_keys and not self.trusted_folder.is_dir():
            raise UsageError(f"The trusted_keys folder {self.trusted_folder} does not exist.")
        files = sorted(path for path in self.trusted_folder.glob("*") if path.suffix in (".pem", ".pub"))
        generated = self.home / "keys" / "signing.pem"
        own = self._configured_key() or (_read_key(generated) if generated.exists() else None)
        return read_public_keys(files) | ({own.id: own.public_pem} if own else {})

    @property
    def registry(self) -> Registry:
        return Registry(self.tracking, self.store, self.trusted)

    def _configured_key(self) -> SigningKey | None:
        if secret := self.settings.signing_key_pem:
            return SigningKey.from_pem(secret.get_secret_value().encode(), "signing_key_pem")
        return _read_key(self.settings.signing_key) if self.settings.signing_key else None

    def _made_home(self) -> Path:
        try:
            embedded.create_file(self.home / ".gitignore", b"*\n")  # it may come to hold a private key
        except OSError as error:
            raise UsageError(f"Cannot create {self.home}: {error.strerror}. Set COLDCHAIN_HOME.") from error
        return self.home


def shared_services(config: Config) -> Services:
    """For Airflow, whose processes would each take the embedded default from a working folder of their own."""
    services = Services(config)
    settings = services.settings
    if not (settings.tracking_uri and settings.store) and not settings.home.is_absolute():
        raise UsageError(
            f"No {'store' if settings.tracking_uri else 'MLflow'} is configured. Add the Airflow connections "
            "coldchain_mlflow and coldchain_store, or set MLFLOW_TRACKING_URI and COLDCHAIN_STORE.\n"
            "  On a single machine, COLDCHAIN_HOME may name the absolute path of a .coldchain folder instead."
        )
    return services


def current_user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container may run as a number that has no name
        return f"uid {os.getuid()}"


def _read_key(file: Path) -> SigningKey:
    try:
        return SigningKey.from_pem(file.read_bytes(), str(file))
    except OSError as error:
        raise UsageError(f"Cannot read the signing key {file}: {error.strerror}.") from error
