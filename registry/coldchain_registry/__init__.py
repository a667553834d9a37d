"""Custody of exported models: the bundle format, signing, the object store and MLflow.

Nothing here imports TensorFlow or Airflow. The names in `__all__` are the public interface.
"""

from coldchain_registry.errors import (
    CheckFailed,
    ColdchainError,
    MissingExtra,
    OutOfResources,
    Refused,
    Unavailable,
    UsageError,
    VerificationFailed,
)

__all__ = [
    "CheckFailed",
    "ColdchainError",
    "MissingExtra",
    "OutOfResources",
    "Refused",
    "Unavailable",
    "UsageError",
    "VerificationFailed",
]
