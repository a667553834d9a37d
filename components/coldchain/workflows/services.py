"""MLflow, the store and the keys that the settings name, with the embedded default for each that they do not."""

import getpass
import logging
import os
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from coldchain.config.connections import Connections
from coldchain.config.settings import Config, load_settings
from coldchain.workflows.openlineage import Step
from coldchain_registry.errors import Unavailable, UsageError
from coldchain_registry.mlflow import embedded, private
from coldchain_registry.mlflow.model_uri import EXPORT_SUFFIX
from coldchain_registry.publish.registry import Registry
from coldchain_registry.publish.signers import is_new, signers
from coldchain_registry.revocation.reading import pinned_statements, read_trust
from coldchain_registry.signing.keys import Signer, SigningKey, TrustedKeys, read_public_keys
from coldchain_registry.signing.statements import SignedStatement
from coldchain_registry.signing.trust import Trust, resolve_trust
from coldchain_registry.store import Store, open_store

if TYPE_CHECKING:
    from coldchain_registry.mlflow.tracking import Tracking

log = logging.getLogger(__name__)


class Services:
    """Each service is opened, or created, on first use."""

    def __init__(self, config: Config = None) -> None:
        self.settings = load_settings(config)
        self.home = self.settings.home.resolve()
        self.store_location = self.settings.store or str(self.home / "store")
        self.trusted_folder = self.settings.trusted_keys or self.home / "keys" / "trusted"
        self.lineage_steps: list[Step] | None = None
        """If a list, lineage is gathered in it for the caller to send, as Airflow does."""

    @cached_property
    def tracking(self) -> "Tracking":
        with private.importing_mlflow():
            from coldchain_registry.mlflow.tracking import Tracking  # MLflow takes seconds to import

        logins = self.settings.connections.logins()
        if uri := self.settings.tracking_uri or self.settings.registry_uri:
            return Tracking(uri, logins=logins, registry_uri=self.settings.registry_uri)
        database, artifacts = self._made_home() / "mlflow.db", self.home / "artifacts"
        if not database.exists():
            log.info("Creating the MLflow database %s", database)
            embedded.create_database(database, artifacts)
        return Tracking(f"sqlite:///{database}", artifacts, logins)

    @cached_property
    def store(self) -> Store:
        return open_store(self.store_location, self.settings.connections.s3, self.settings.store_kms_key)

    @property
    def is_embedded(self) -> bool:
        """Whether the store is the one in `home`, whose readers have the keys that are there."""
        return (
            "://" not in self.store_location and Path(self.store_location).resolve() == (self.home / "store").resolve()
        )

    @property
    def may_generate_key(self) -> bool:
        """Whether the store is embedded and empty. The readers of any other store would not trust a new key."""
        return self.is_embedded and is_new(self.store)

    @cached_property
    def signing_key(self) -> Signer:
        return self._configured_key() or self._embedded_key()

    @cached_property
    def signer(self) -> Signer:
        """The key to write to the store with. Raises `UsageError` if its other readers would not trust that."""
        key = self.signing_key
        if revoked := self.trust().revoked.get(key.id):
            raise UsageError(
                f"The signing key is {revoked.describe()}, so nothing was written.\n  Sign with a new key."
            )
        if not self._readers_trust(key):
            raise UsageError(
                f"The signing key {key.id[:16]} is not trusted by others who read the store {self.store_location}, "
                "so nothing was written.\n"
                "  Sign with a key that they trust, or put this one's public key in the folder that trusted_keys "
                "names, here and for every reader."
            )
        return key

    @property
    def own_key(self) -> Signer | None:
        """The key that is configured, or else the one that was generated. Asking for it never generates one."""
        return self._configured_key() or self._generated_key()

    @property
    def trusted(self) -> Trust:
        """The public keys in the trusted folder, and our own, less those that a statement in that folder revokes."""
        return resolve_trust(self._known_keys(), pinned_statements(self.trusted_folder))

    def trust(self, also: TrustedKeys | None = None) -> Trust:
        """What is trusted now, with the store's statements applied too. `also` are more keys to start from."""
        return read_trust(self.store, self._known_keys() | (also or {}), pinned_statements(self.trusted_folder))

    def keyless_trust(self) -> Trust:
        """`trust` from the trusted folder alone, for a worker that may not have the signing key or even that folder."""
        return read_trust(self.store, self._listed_if_any(), pinned_statements(self.trusted_folder))

    def offline_trust(self, only: TrustedKeys, carried: Sequence[SignedStatement]) -> Trust:
        """Trust in `only`, or else in the usual keys, with the statements that can be had without a network."""
        keys = self._listed_if_any() | only if only else self._known_keys()
        pinned = pinned_statements(self.trusted_folder)
        trust = resolve_trust(keys, pinned, carried)
        if "://" not in self.store_location:
            with suppress(Unavailable):
                trust = read_trust(self.store, keys, pinned, carried)
        return trust.only(only, carried) if only else trust

    @property
    def registry(self) -> Registry:
        stages = {
            name + EXPORT_SUFFIX: {alias: gates.stage for alias, gates in recipe.policy.aliases.items()}
            for name, recipe in self.settings.models.items()
        }
        return Registry(self.tracking, self.store, self.trust(), stages)

    def _known_keys(self) -> TrustedKeys:
        return self._listed_keys() | ({own.id: own.public_pem} if (own := self.own_key) else {})

    def _listed_if_any(self) -> TrustedKeys:
        return self._listed_keys() if self.trusted_folder.is_dir() else {}

    def _listed_keys(self) -> TrustedKeys:
        if self.settings.trusted_keys and not self.trusted_folder.is_dir():
            raise UsageError(f"The trusted_keys folder {self.trusted_folder} does not exist.")
        return read_public_keys(
            sorted(file for file in self.trusted_folder.glob("*") if file.suffix in (".pem", ".pub"))
        )

    def _readers_trust(self, key: Signer) -> bool:
        """Whether the store's readers trust `key`, judged by our trusted folder and by who has signed in the store."""
        listed, generated = self._listed_keys(), self._generated_key()
        if generated and self.is_embedded and generated.id == key.id:
            listed = {key.id: key.public_pem} if key.id in listed else {}  # the store's own key need not be listed
        elif generated and self.trusted_folder.resolve() == self.home / "keys" / "trusted":
            listed.pop(generated.id, None)  # generating it put it there, and no operator did
        if listed:  # of several keys, only the store's first signer need not be listed
            return key.id in listed or key.id == next(signers(self.store), None)
        return is_new(self.store) or key.id in signers(self.store)

    def _embedded_key(self) -> SigningKey:
        file = self.home / "keys" / "signing.pem"
        if new := self.may_generate_key:  # asked before looking for the file, which a racer makes before it publishes
            self._made_home()
            embedded.create_file(file, SigningKey.generate().private_pem, mode=0o600)
        if self.store_location.startswith("s3://") or (key := self._generated_key()) is None:
            raise UsageError(
                f"There is no signing key for the store {self.store_location}, and one is generated only for a new "
                f"store in {self.home}.\n"
                "  Name a key that its readers trust in COLDCHAIN_SIGNING_KEY, or as signing_key in coldchain.toml.\n"
                "  To make one: openssl ecparam -name prime256v1 -genkey -noout -out signing.pem"
            )
        if new:
            embedded.create_file(self.home / "keys" / "trusted" / f"{key.id[:16]}.pem", key.public_pem)
        return key

    def _generated_key(self) -> SigningKey | None:
        file = self.home / "keys" / "signing.pem"
        return _read_key(file) if file.exists() else None

    def _configured_key(self) -> Signer | None:
        if secret := self.settings.signing_key_pem:
            return SigningKey.from_pem(secret.get_secret_value().encode(), "signing_key_pem")
        key = self.settings.signing_key
        return _read_key(key) if isinstance(key, Path) else self._kms_key

    @cached_property
    def _kms_key(self) -> Signer | None:
        if not isinstance(uri := self.settings.signing_key, str):
            return None
        from coldchain_registry.signing.kms import KmsKey  # only those who use AWS wait for boto3's import

        return KmsKey(uri)

    def _made_home(self) -> Path:
        try:
            embedded.create_file(self.home / ".gitignore", b"*\n")  # it may come to hold a private key
        except OSError as error:
            raise UsageError(f"Cannot create {self.home}: {error.strerror}. Set COLDCHAIN_HOME.") from error
        return self.home


def shared_services(config: Config, connections: Connections) -> Services:
    """Services for Airflow. Refuses a relative `home`, where each process would create a registry of its own."""
    settings = load_settings(config).with_connections(connections)
    if not (settings.tracking_uri and settings.store) and not settings.home.is_absolute():
        raise UsageError(
            f"No {'store' if settings.tracking_uri else 'MLflow'} is configured. Add the Airflow connections "
            "coldchain_mlflow and coldchain_store, or set MLFLOW_TRACKING_URI and COLDCHAIN_STORE.\n"
            "  On a single machine, COLDCHAIN_HOME may name the absolute path of a .coldchain folder instead."
        )
    return Services(settings)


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
