"""Export what the recipes watch, and take each followed alias through its gates.

The trigger wakes this DAG while work is pending, and an hourly sweep is the safety net. Every run reads the registry
afresh. A promotion that needs a person's approval gets a run of `approve_promotion`.
"""

from datetime import UTC, datetime

from airflow.sdk import Asset, AssetOrTimeSchedule, AssetWatcher, CronTriggerTimetable, Param, dag

from coldchain.airflow import RegistryTrigger, approval_dag, export_model, pending_exports, promote_followers

pending_work = Asset("coldchain_pending_work", watchers=[AssetWatcher("registry", RegistryTrigger(poll_seconds=10))])


@dag(
    description="Exports new model versions and promotes them when a source alias moves.",
    schedule=AssetOrTimeSchedule(timetable=CronTriggerTimetable("17 * * * *", timezone="UTC"), assets=pending_work),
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
    tags={"coldchain"},
    doc_md=__doc__,
)
def promote_on_registry_change() -> None:
    promote_followers(export_model.expand(model_uri=pending_exports()))


promote_on_registry_change()
approve_promotion = approval_dag()
