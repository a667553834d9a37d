"""Retrain a model every week, then freeze, check, sign and register it. Replace `train` with your own.

A DAG with `schedule=Asset("digits-frozen")` runs after each export, and the event's `extra` names the version.
"""

from datetime import UTC, datetime
from typing import Any

from coldchain.airflow import connected, export_model
from coldchain.airflow.compat import Asset, Param, dag, task


@task
def train(params: Any = None) -> str:
    """Register a new version in MLflow, and return its `models:/` URI."""
    from coldchain.examples import digits

    with connected() as services, services.tracking.logging_to("digits"):
        uri, _ = digits.train(epochs=params["epochs"])
    return uri


@dag(
    description="Trains the digit classifier and publishes a checked, signed export.",
    schedule="@weekly",
    start_date=datetime(2026, 1, 1, tzinfo=UTC),
    catchup=False,
    max_active_runs=1,
    params={"epochs": Param(10, type="integer", minimum=1)},
    tags=["coldchain"],
    doc_md=__doc__,
)
def retrain_and_export() -> None:
    export_model(train(), asset=Asset("digits-frozen"))


retrain_and_export()
