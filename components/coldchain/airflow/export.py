"""The five stages as a task group. Files go from task to task through the store, and only tickets through XCom."""

from typing import TYPE_CHECKING, Any

from coldchain.airflow.compat import Asset, task_group
from coldchain.airflow.operators import Call, ColdchainOperator
from coldchain.workflows.stages import STAGES
from coldchain_registry.mlflow.model_uri import ModelUri, parse_source

if TYPE_CHECKING:
    from coldchain.workflows.handover import Ticket


@task_group(group_id="export")
def export_model(
    model_uri: Any,
    config: str | None = None,
    asset: Asset | None = None,
    signing_queue: str | None = None,
    name: Any = None,
    build_queue: str | None = None,
    executor_config: dict[str, Any] | None = None,
) -> Any:
    """Pull, freeze, convert, check and publish `model_uri`. The result has the export's name, version, key and uri.

    `model_uri`, `name` and `config` are templated. `asset` gets an event whose `extra` is that result.
    `build_queue` and `executor_config` are for freeze, convert and check, and then no other task needs a builder.
    """
    result = model_uri
    for task_id, stage in STAGES.items():
        arguments: dict[str, Any] = {"stage": task_id, "given": result}
        if stage.step == "pull":
            arguments = {"uri": model_uri, "name": name, "has_builder": not (build_queue or executor_config)}
        builds = stage.step == "build"
        result = ColdchainOperator(
            task_id=task_id,
            step=_pull if stage.step == "pull" else _run_stage,
            arguments=arguments,
            config=config,
            with_key=stage.signs,
            queue=build_queue if builds else signing_queue if stage.signs else None,
            executor_config=executor_config if builds else None,
            outlets=[asset] if asset and stage.step == "publish" else [],
            map_index_template="{{ task.subject }}",
        ).output
    return result


def _pull(call: Call, uri: str, name: str | None, has_builder: bool) -> dict[str, Any]:
    from coldchain.workflows import handover

    call.show(parse_source(str(uri)))
    name = str(name) if name else None
    ticket = handover.pull(call.services, uri, airflow=call.run, name=name, has_builder=has_builder)
    call.show(ticket.attempt.uri)
    return ticket.model_dump(mode="json")


def _run_stage(call: Call, stage: str, given: dict[str, Any]) -> dict[str, Any]:
    """`given` is the previous stage's ticket."""
    from coldchain.workflows import handover

    ticket = handover.Ticket(**given)
    call.show(ticket.attempt.uri)
    try:
        if STAGES[stage].step == "build":
            return handover.build(call.services, ticket, stage).model_dump(mode="json")
        return _publish(call, ticket)
    except BaseException as error:  # Airflow's time-out is no Exception
        if not call.will_retry(error):
            handover.discard(call.services.store, ticket)
        raise


def _publish(call: Call, ticket: "Ticket") -> dict[str, Any]:
    from coldchain.workflows import handover

    export = handover.publish(call.services, ticket)
    call.show(ModelUri(export.name, export.version))
    call.operator.log.info("Published %s as %s", export.source, export.uri)
    for asset in call.operator.outlets:
        call.context["outlet_events"][asset].extra = export.model_dump(mode="json")
    return export.model_dump(mode="json")
