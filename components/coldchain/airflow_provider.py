"""What Airflow's provider discovery reads. It is apart from `coldchain.airflow`, so that discovery imports nothing."""

from importlib import metadata
from typing import Any


def get_provider_info() -> dict[str, Any]:
    is_full = any(metadata.distributions(name="coldchain"))
    return {
        "package-name": "coldchain" if is_full else "coldchain-skinny",  # Airflow requires the distribution's name
        "name": "Coldchain",
        "description": "Freeze, check, sign and promote TensorFlow models from MLflow.",
        "operators": [{"integration-name": "Coldchain", "python-modules": ["coldchain.airflow.operators"]}],
        "triggers": [{"integration-name": "Coldchain", "python-modules": ["coldchain.airflow.trigger"]}],
        "extra-links": ["coldchain.airflow.operators.MlflowVersionLink"],
    }
