"""Export what the recipes watch, and take each followed alias through its gates.

Every run reads the registry afresh. In Airflow 3 a trigger wakes this DAG while work is pending, and an hourly sweep is
the safety net. In Airflow 2 it runs every five minutes.

From Airflow 3.1, a promotion that needs a person's approval gets a run of `approve_promotion`. Before that, approve it
with `coldchain promote NAME-frozen VERSION --alias ALIAS --approved-by YOUR_NAME`. The task `promote` has each such
command in its log and in its XCom `approvals`.
"""

from datetime import UTC, datetime

from coldchain.airflow import approval_dag, export_model, pending_exports, promote_followers, registry_schedule
from coldchain.airflow.compat import Param, dag


@dag(
    description="Exports new model versions and promotes them when a source alias moves.",
    schedule=registry_schedule(),
    start_date=datetime(2026, 1, 1, tzinfo=UTC),
    catchup=False,
    max_active_runs=4,  # so that one slow export holds up no other model
    params={
        "retry": Param(False, type="boolean", description="Try again what was refused or rejected."),
        "backfill": Param(None, type=["null", "integer"], minimum=0, description="How many old versions to export."),
        "max_exports": Param(
            20, type="integer", minimum=1, maximum=1024, description="The most that this run exports."
        ),
    },
    tags=["coldchain"],
    doc_md=__doc__,
)
def promote_on_registry_change() -> None:
    promote_followers(export_model.expand(model_uri=pending_exports()))


promote_on_registry_change()
approve_promotion = approval_dag()
