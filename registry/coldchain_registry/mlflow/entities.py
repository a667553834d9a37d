"""Registered models and versions as plain values, which can be imported without the seconds that MLflow takes."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from coldchain_registry.mlflow.model_uri import ModelUri


@dataclass(frozen=True)
class Version:
    """A registered model version, the same whether it was read from a database or over HTTP."""

    name: str
    number: int
    created_ms: int
    source: str
    run_id: str | None
    tags: Mapping[str, str]
    stage: str = "None"

    @property
    def uri(self) -> str:
        return str(ModelUri(self.name, self.number))


@dataclass(frozen=True)
class Unregistered:
    """A logged model, or a folder of a run."""

    uri: str
    source: str
    """Where its files are."""
    run_id: str | None
    model_id: str | None


Source = Version | Unregistered


@dataclass(frozen=True)
class Model:
    """A registered model. One that does not exist has no aliases and no tags."""

    aliases: Mapping[str, int]
    tags: Mapping[str, str]
    exists: bool = True
    hidden: bool = False
    """The server would not tell this user whether it exists."""
    stages: Mapping[str, int] = field(default_factory=dict)
    """The highest version in Staging and in Production, which is the one that MLflow loads."""
