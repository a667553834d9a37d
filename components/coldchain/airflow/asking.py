"""The task that waits for a person's answer. It can be imported from Airflow 3.1."""

from typing import Any

from airflow.providers.standard.operators.hitl import ApprovalOperator, HITLOperator

from coldchain.airflow.compat import Context
from coldchain.airflow.operators import fail


class Approval(ApprovalOperator):
    """Returns a rejection too, so that it can be recorded. Airflow's own operator would skip the next task."""

    custom_operator_name = "Approval"

    def execute_complete(self, context: Context, event: dict[str, Any]) -> dict[str, Any]:
        answer = HITLOperator.execute_complete(self, context, event)
        approved, person = answer["chosen_options"] == [self.APPROVE], answer["responded_by_user"]
        if approved and not person:
            fail(context, 'Nobody answered in time. Only a person can approve, so defaults="Approve" promotes nothing.')
        return {"approved": approved, "by": person["name"] if person else "The time-out"}
