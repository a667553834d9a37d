"""What Airflow's provider discovery reads. It is apart from `coldchain.airflow`, so that discovery imports nothing."""

from typing import Any


def get_provider_info() -> dict[str, Any]:
    return {
        "package-name": "coldchain",
        "name": "Coldchain",
        "description": "Freeze, check, sign and promote TensorFlow models from MLflow.",
        "operators": [{"integration-name": "Coldchain", "python-modules": ["coldchain.airflow.operators"]}],
        "triggers": [{"integration-name": "Coldchain", "python-modules": ["coldchain.airflow.trigger"]}],
        "extra-links": ["coldchain.airflow.operators.MlflowVersionLink"],
    }
