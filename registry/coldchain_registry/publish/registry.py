"""The store, MLflow and the trusted keys, as one value."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from coldchain_registry.signing.trust import Trust
from coldchain_registry.store import Store

if TYPE_CHECKING:
    from coldchain_registry.mlflow.tracking import Tracking


@dataclass(frozen=True)
class Registry:
    """The store, which is the record; MLflow, which is a view of it; and the keys that the operator trusts."""

    tracking: "Tracking"
    store: Store
    trusted: Trust
    stages: Mapping[str, Mapping[str, str | None]] = field(default_factory=dict)
    """By exported model, each alias that the policy names, with the stage that is to mirror it."""
