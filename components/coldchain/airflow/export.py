"""The five stages as a task group. Files go from task to task through the store, and only tickets through XCom."""

from typing import Any

from airflow.sdk import get_current_context, task, task_group

from coldchain.stages import BUILD_STAGES


@task
def pull(model_uri: str, config: str | None) -> dict[str, Any]:
    from coldchain import handover
    from coldchain.services import Services

    instance = get_current_context()["ti"]
    run = {"dag_id": instance.dag_id, "run_id": instance.run_id}
    return handover.pull(Services(config), model_uri, airflow=run).model_dump(mode="json")


@task
def build(ticket: Any, stage: str, config: str | None) -> dict[str, Any]:
    from coldchain import handover
    from coldchain.services import Services

    return handover.build(Services(config), handover.Ticket(**ticket), stage).model_dump(mode="json")


@task
def publish(ticket: Any, config: str | None) -> dict[str, Any]:
    from coldchain import handover
    from coldchain.services import Services

    return handover.publish(Services(config), handover.Ticket(**ticket)).model_dump(mode="json")


@task_group(group_id="export")
def export_model(model_uri: Any, config: str | None = None) -> Any:
    """Pull, freeze, convert, check and publish `model_uri`. The result has the export's name, version, key and uri."""
    ticket = pull(model_uri, config)
    for stage in BUILD_STAGES:
        ticket = build.override(task_id=stage)(ticket, stage, config)
    return publish(ticket, config)
