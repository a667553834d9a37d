"""Coldchain for Airflow. Importing this loads neither TensorFlow nor MLflow, and makes no network call."""

from coldchain.airflow.approval import approval_dag
from coldchain.airflow.audit import audit_registry
from coldchain.airflow.connections import connected
from coldchain.airflow.export import export_model
from coldchain.airflow.reconcile import pending_exports, promote_followers
from coldchain.airflow.trigger import RegistryTrigger

__all__ = [
    "RegistryTrigger",
    "approval_dag",
    "audit_registry",
    "connected",
    "export_model",
    "pending_exports",
    "promote_followers",
]
