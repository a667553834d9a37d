"""Coldchain for Airflow. Importing this loads neither TensorFlow nor MLflow, and makes no network call.

Each name is imported on first use, because the triggerer imports this package on its event loop.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from coldchain.airflow.approval import approval_dag as approval_dag
    from coldchain.airflow.audit import audit_registry as audit_registry
    from coldchain.airflow.connections import connected as connected
    from coldchain.airflow.export import export_model as export_model
    from coldchain.airflow.gc import collect_garbage as collect_garbage
    from coldchain.airflow.reconcile import pending_exports as pending_exports
    from coldchain.airflow.reconcile import promote_followers as promote_followers
    from coldchain.airflow.trigger import RegistryTrigger as RegistryTrigger
    from coldchain.airflow.trigger import registry_schedule as registry_schedule

_MODULES = {
    "RegistryTrigger": "trigger",
    "approval_dag": "approval",
    "audit_registry": "audit",
    "collect_garbage": "gc",
    "connected": "connections",
    "export_model": "export",
    "pending_exports": "reconcile",
    "promote_followers": "reconcile",
    "registry_schedule": "trigger",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
