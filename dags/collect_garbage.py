"""Every night, remove what failed attempts left in the store, such as the samples that a killed worker had staged.

Nothing that is published is ever removed.
"""

from datetime import UTC, datetime

from coldchain.airflow import collect_garbage
from coldchain.airflow.compat import Param, dag


@dag(
    dag_id="collect_garbage",
    description="Removes what failed attempts left in the store.",
    schedule="13 4 * * *",
    start_date=datetime(2026, 1, 1, tzinfo=UTC),
    catchup=False,
    max_active_runs=1,
    params={"grace_hours": Param(24, type="number", minimum=0, description="Longer than any export takes.")},
    tags=["coldchain"],
    doc_md=__doc__,
)
def nightly() -> None:
    collect_garbage()


nightly()
