"""The store, MLflow and the trusted keys, as one value."""

from dataclasses import dataclass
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
