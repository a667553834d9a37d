"""Every night, hash each bundle and source again and check the promotion logs and aliases.

The run fails on a finding. Its report is under `audits/` in the store, and the XCom `report` says where.
"""

from datetime import UTC, datetime

from coldchain.airflow import audit_registry
from coldchain.airflow.compat import Param, dag


@dag(
    description="Checks that everything is still as it was published.",
    schedule="43 2 * * *",
    start_date=datetime(2026, 1, 1, tzinfo=UTC),
    catchup=False,
    max_active_runs=1,
    params={
        "model": Param(None, type=["null", "string"], description="One exported model, such as digits-frozen."),
        "replay": Param(False, type="boolean", description="Also run each variant on its stored probes."),
    },
    tags=["coldchain"],
    doc_md=__doc__,
)
def audit_lineage() -> None:
    audit_registry()


audit_lineage()
