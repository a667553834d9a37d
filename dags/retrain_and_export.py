"""Retrain a model every week, then freeze, check, sign and register it. Replace `train` with your own."""

from datetime import UTC, datetime

from airflow.sdk import dag, task

from coldchain.airflow import export_model


@task
def train() -> str:
    """Register a new version in MLflow, and return its `models:/` URI."""
    from coldchain.examples import digits
    from coldchain.services import Services

    with Services().tracking.logging_to("digits"):
        uri, _ = digits.train()
    return uri


@dag(
    schedule="@weekly",
    start_date=datetime(2026, 1, 1, tzinfo=UTC),
    catchup=False,
    max_active_runs=1,
    tags=["coldchain"],
)
def retrain_and_export() -> None:
    export_model(train())


retrain_and_export()
