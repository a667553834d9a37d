"""The five stages as a task group. Files go from task to task through the store, and only tickets through XCom."""

from collections.abc import Callable
from typing import Any

from airflow.sdk import Asset, XComArg, task_group

from coldchain.airflow.operators import Call, ColdchainOperator
from coldchain.config.job import BUILD_STAGES
from coldchain_registry.mlflow.model_uri import ModelUri


@task_group(group_id="export")
def export_model(
    model_uri: Any, config: str | None = None, asset: Asset | None = None, signing_queue: str | None = None
) -> Any:
    """Pull, freeze, convert, check and publish `model_uri`. The result has the export's name, version, key and uri.

    `model_uri` and `config` are templated. `asset` gets an event whose `extra` is that result.
    """

    def stage(name: str, step: Callable[..., Any], arguments: dict[str, Any], **options: Any) -> XComArg:
        options |= {"config": config, "map_index_template": "{{ task.subject }}"}
        return ColdchainOperator(task_id=name, step=step, arguments=arguments, **options).output

    ticket = stage("pull", _pull, {"model_uri": model_uri})
    for name in BUILD_STAGES:
        ticket = stage(name, _build, {"ticket": ticket, "stage": name})
    outlets = [asset] if asset else []
    return stage("publish", _publish, {"ticket": ticket}, with_key=True, queue=signing_queue, outlets=outlets)


def _pull(call: Call, model_uri: str) -> dict[str, Any]:
    from coldchain.workflows import handover

    call.show(ModelUri.parse(model_uri))
    ticket = handover.pull(call.services, model_uri, airflow=call.run)
    call.show(ticket.attempt.uri)
    return ticket.model_dump(mode="json")


def _build(call: Call, ticket: dict[str, Any], stage: str) -> dict[str, Any]:
    from coldchain.workflows import handover

    given = handover.Ticket(**ticket)
    call.show(given.attempt.uri)
    return handover.build(call.services, given, stage).model_dump(mode="json")


def _publish(call: Call, ticket: dict[str, Any]) -> dict[str, Any]:
    from coldchain.workflows import handover

    given = handover.Ticket(**ticket)
    call.show(given.attempt.uri)
    export = handover.publish(call.services, given)
    call.show(ModelUri(export.name, export.version))
    call.operator.log.info("Published %s as %s", export.source, export.uri)
    for asset in call.operator.outlets:
        call.context["outlet_events"][asset].extra = export.model_dump(mode="json")
    return export.model_dump(mode="json")
