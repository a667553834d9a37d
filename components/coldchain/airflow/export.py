"""The five stages as a task group. Files go from task to task through the store, and only tickets through XCom."""

from typing import Any

from airflow.sdk import Asset, task_group

from coldchain.airflow.operators import Call, ColdchainOperator
from coldchain.workflows.stages import STAGES
from coldchain_registry.mlflow.model_uri import ModelUri


@task_group(group_id="export")
def export_model(
    model_uri: Any, config: str | None = None, asset: Asset | None = None, signing_queue: str | None = None
) -> Any:
    """Pull, freeze, convert, check and publish `model_uri`. The result has the export's name, version, key and uri.

    `model_uri` and `config` are templated. `asset` gets an event whose `extra` is that result.
    """
    result = model_uri
    for name, stage in STAGES.items():
        result = ColdchainOperator(
            task_id=name,
            step=_run_stage,
            arguments={"stage": name, "given": result},
            config=config,
            with_key=stage.signs,
            queue=signing_queue if stage.signs else None,
            outlets=[asset] if asset and stage.step == "publish" else [],
            map_index_template="{{ task.subject }}",
        ).output
    return result


def _run_stage(call: Call, stage: str, given: Any) -> dict[str, Any]:
    """`given` is the model's URI for the first stage, and the previous stage's ticket for the others."""
    from coldchain.workflows import handover

    if STAGES[stage].step == "pull":
        call.show(ModelUri.parse(given))
        ticket = handover.pull(call.services, given, airflow=call.run)
        call.show(ticket.attempt.uri)
        return ticket.model_dump(mode="json")
    ticket = handover.Ticket(**given)
    call.show(ticket.attempt.uri)
    if STAGES[stage].step == "build":
        return handover.build(call.services, ticket, stage).model_dump(mode="json")
    export = handover.publish(call.services, ticket)
    call.show(ModelUri(export.name, export.version))
    call.operator.log.info("Published %s as %s", export.source, export.uri)
    for asset in call.operator.outlets:
        call.context["outlet_events"][asset].extra = export.model_dump(mode="json")
    return export.model_dump(mode="json")
