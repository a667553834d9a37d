"""Settings and recipes, from `coldchain.toml` and the environment. The environment wins."""

import os
import tomllib
from pathlib import Path
from typing import Any, Self

from pydantic import (
    AliasChoices,
    Field,
    PositiveFloat,
    PrivateAttr,
    SecretStr,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict

from coldchain.config.connections import Connections
from coldchain.config.job import Machine
from coldchain.config.recipe import Recipe
from coldchain.isolation.interpreters import starting_at
from coldchain_registry.bundle.digests import json_digest
from coldchain_registry.deploy.destination import Destination
from coldchain_registry.errors import UsageError
from coldchain_registry.mlflow.environment import environment_lock
from coldchain_registry.mlflow.model_uri import EXPORT_SUFFIX
from coldchain_registry.options import reject_unknown_keys, usage_error
from coldchain_registry.promotion.policy import Policy, Watch
from coldchain_registry.store.roles import Role

DEFAULT_FILE = Path("coldchain.toml")
MAX_FILE_BYTES = 4 << 20
_PATH_KEYS = ("home", "store", "signing_key", "trusted_keys", "tfjs_packages")


class ModelSettings(Recipe):
    """A `[models.NAME]` table: the build recipe, and under `policy` where its exports go."""

    policy: Policy = Policy()
    _build_text: str = PrivateAttr("")

    @model_validator(mode="before")
    @classmethod
    def _filled_in(cls, keys: Any) -> Any:
        return _reject_empty(keys)

    def model_post_init(self, context: Any) -> None:
        # Taken now, while paths are as they were typed and so the same on every machine.
        self._build_text = json_digest(self._given())

    @property
    def watch(self) -> Watch:
        return Watch(self.policy, self._build_text)


class Settings(BaseSettings):
    """Each key can also be set as `COLDCHAIN_<KEY>`; the two URIs are MLflow's own variables."""

    model_config = SettingsConfigDict(env_prefix="COLDCHAIN_", env_ignore_empty=True, frozen=True)

    home: Path = Path(".coldchain")
    tracking_uri: str | None = Field(None, validation_alias=AliasChoices("MLFLOW_TRACKING_URI", "tracking_uri"))
    registry_uri: str | None = Field(None, validation_alias=AliasChoices("MLFLOW_REGISTRY_URI", "registry_uri"))
    store: str | None = None
    store_kms_key: str | None = None
    role: Role | None = None
    """What this machine does, so that `doctor` tries what that needs. It grants and forbids nothing."""
    signing_key: Path | str | None = None
    """A file, or as a string the URI of a key in KMS."""
    signing_key_pem: SecretStr | None = None
    trusted_keys: Path | None = None
    builder: str | None = None
    tfjs_packages: Path | None = None
    time_limit_seconds: PositiveFloat = 3600
    models: dict[str, ModelSettings] = {}
    _connections: Connections = PrivateAttr(Connections())
    _folder: Path = PrivateAttr(Path())

    @classmethod
    def settings_customise_sources(cls, *_: Any, **sources: Any) -> tuple[PydanticBaseSettingsSource, ...]:
        return sources["env_settings"], sources["init_settings"]

    @field_validator("signing_key")
    @classmethod
    def _file_unless_uri(cls, key: Path | str | None) -> Path | str | None:
        return Path(key) if isinstance(key, str) and "://" not in key else key

    @property
    def connections(self) -> Connections:
        return self._connections

    @property
    def folder(self) -> Path:
        """Where the relative paths in a policy start: at the settings file."""
        return self._folder.absolute()

    def with_connections(self, connections: Connections) -> Self:
        values = {key: SecretStr(text) if key.endswith("_pem") else text for key, text in connections.settings.items()}
        settings = self.model_copy(update=values)
        settings._connections = connections
        return settings

    def recipe(self, model: str | None, override: Recipe | None = None) -> Recipe:
        """A model's build recipe, with the keys set in `override` taking the place of the file's."""
        return self.models.get(model or "", Recipe()).overridden_by(override)

    def watch(self, model: str) -> Watch:
        """A source model's policy, which is the default one if it has no recipe."""
        return self.models.get(model, ModelSettings()).watch

    def destinations(self) -> dict[str, list[tuple[str, Destination]]]:
        """By exported model, where its aliases are deployed to."""
        found: dict[str, list[tuple[str, Destination]]] = {}
        for name, model in self.models.items():
            places = [(alias, destination.anchored(self._folder)) for alias, destination in model.policy.destinations()]
            if len({destination.to for _, destination in places}) < len(places):
                raise UsageError(f"Two of the places that {name} is deployed to are the same folder.")
            found |= {name + EXPORT_SUFFIX: places} if places else {}
        return found

    def machine(self) -> Machine:
        packages = self.tfjs_packages.resolve() if self.tfjs_packages else None
        failures = self.home.resolve() / "failures"
        return Machine(
            builder=self.builder, failures=failures, tfjs_packages=packages, time_limit_seconds=self.time_limit_seconds
        )


Config = Settings | Path | str | None
"""Settings, the file to read them from, or None for `$COLDCHAIN_CONFIG` or else any `./coldchain.toml`."""


def load_settings(config: Config = None) -> Settings:
    if isinstance(config, Settings):
        return config
    config = config or os.environ.get("COLDCHAIN_CONFIG")
    file = Path(config or DEFAULT_FILE)
    keys = _read(file) if config or file.exists() else {}
    folder = file.resolve().parent
    for key in _PATH_KEYS:
        if isinstance(keys.get(key), str) and keys[key] and "://" not in keys[key]:
            keys[key] = str(folder / Path(keys[key]).expanduser())
    if isinstance(keys.get("builder"), str):
        keys["builder"] = starting_at(folder, keys["builder"])
    try:
        with environment_lock:
            settings = Settings(**reject_unknown_keys(Settings, _reject_empty(keys)))
    except ValidationError as error:
        raise usage_error(f"Wrong settings in {file} or the environment", error) from error
    except ValueError as error:
        raise UsageError(f"Wrong settings in {file}: {error}") from error
    models = {name: model.starting_at(folder) for name, model in settings.models.items()}
    settings._folder = folder
    return settings.model_copy(update={"models": models})


def _reject_empty(keys: Any) -> Any:
    """Refuse an empty string, which as a path would mean the file's own folder."""
    for key, value in keys.items() if isinstance(keys, dict) else ():
        if isinstance(value, str) and not value:
            raise ValueError(f"{key} is empty. Give it a value, or remove it.")
    return keys


def _read(file: Path) -> dict[str, Any]:
    try:
        if file.stat().st_size > MAX_FILE_BYTES:
            raise UsageError(f"{file} is larger than the limit of {MAX_FILE_BYTES >> 20} MiB.")
        return tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UsageError(f"Cannot read {file}: {error.strerror}.") from error
    except UnicodeError as error:
        raise UsageError(f"{file} is not UTF-8 text. Save it as UTF-8.") from error
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(f"{file} is not valid TOML: {error}.") from error
