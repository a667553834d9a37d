"""Garbage collection as a task."""

from typing import Any

from coldchain.airflow.compat import XComArg
from coldchain.airflow.operators import Call, ColdchainOperator


def collect_garbage(config: str | None = None, queue: str | None = None) -> XComArg:
    """A task that removes what failed attempts left in the store. `queue` has workers with the permissions of gc.

    It reads the DAG's param `grace_hours`, if there is one.
    """
    return ColdchainOperator(task_id="gc", step=_collect, config=config, with_key=True, queue=queue).output


def _collect(call: Call) -> dict[str, Any]:
    from coldchain.api.gc import gc

    hours = call.context["params"].get("grace_hours", 24)
    result = gc(delete=True, grace_hours=hours, config=call.services.settings)
    for leftover in result.leftovers:
        call.operator.log.info("Removed %s: %s", leftover.prefix, leftover.what)
    return {"removed": len(result.leftovers), "bytes": sum(leftover.size_bytes for leftover in result.leftovers)}
