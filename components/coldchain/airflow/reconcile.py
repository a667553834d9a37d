"""The tasks on either side of the exports in a reconciling run. `coldchain reconcile` does the same in one process."""

from typing import Any

from coldchain.airflow.approval import APPROVAL_DAG, approval_requests
from coldchain.airflow.compat import HAS_APPROVALS, XComArg, get_current_context, task
from coldchain.airflow.operators import MAX_REASON_LENGTH, Call, ColdchainOperator, fail

MAX_EXPORTS = 20
_MAX_MAP_LENGTH = 1024


def pending_exports(config: str | None = None) -> XComArg:
    """A task that lists source versions to export, leaving out those that another live run has taken.

    It reads the DAG's params `retry`, `backfill` and `max_exports`, if there are any.
    """
    return ColdchainOperator(task_id="plan", step=_plan, config=config, with_key=True, max_active_tis_per_dag=1).output


def promote_followers(exports: Any, config: str | None = None, signing_queue: str | None = None) -> None:
    """Tasks that, however `exports` end, repair MLflow, promote what passes, deploy, and ask for approvals."""
    promote = ColdchainOperator(
        task_id="promote",
        step=_promote,
        config=config,
        with_key=True,
        queue=signing_queue,
        trigger_rule="all_done",
        max_active_tis_per_dag=1,
    )
    if HAS_APPROVALS:
        from airflow.providers.standard.operators.trigger_dagrun import TriggerDagRunOperator

        TriggerDagRunOperator.partial(
            task_id="request_approval", trigger_dag_id=APPROVAL_DAG, logical_date=None, skip_when_already_exists=True
        ).expand_kwargs(promote.output)
    exports >> promote >> (verdict := _verdict())
    exports >> verdict


def _plan(call: Call) -> list[str]:
    from coldchain.workflows.reconcile import Reconciler
    from coldchain_registry.reconcile.source_tags import set_source_tag
    from coldchain_registry.reconcile.status_tags import RUN_TAG

    params, ours = call.context["params"], "{dag_id} {run_id}".format(**call.run)
    reconciler = Reconciler(call.services, params.get("retry", False), params.get("backfill"))
    reconciler.begin_watches()
    versions = reconciler.unexported()
    others = {version.tags[RUN_TAG] for version in versions if RUN_TAG in version.tags} - {ours}
    live = {run for run in others if call.is_live(*run.partition(" ")[::2])}
    free = [version for version in versions if version.tags.get(RUN_TAG) not in live]
    taken = free[: min(params.get("max_exports", MAX_EXPORTS), _MAX_MAP_LENGTH)]
    for version in taken:
        set_source_tag(call.services.tracking, version.name, version.number, RUN_TAG, ours)
    call.operator.log.info("Exports pending: %d, in other runs: %d", len(versions), len(versions) - len(free))
    return [version.uri for version in taken]


def _promote(call: Call) -> list[dict[str, Any]]:
    from coldchain.workflows.reconcile import Reconciler

    reconciler = Reconciler(call.services, call.context["params"].get("retry", False))
    for change in reconciler.repair():
        call.operator.log.warning("%s", change)
    results = [result for name in reconciler.models for result in reconciler.follow(name, call.by)]
    for deployment in reconciler.deploy(call.by):
        call.operator.log.info("%s", deployment.describe())
    reconciler.retry = False
    plans = reconciler.plans().values()
    problems = [result.detail for result in results if result.state == "refused"]
    problems += [f"{failure.subject}: {failure.error}" for failure in reconciler.failures]
    call.context["ti"].xcom_push("problems", "\n".join(problems)[:MAX_REASON_LENGTH])
    if HAS_APPROVALS:
        return approval_requests(call, [step for plan in plans for step in plan.approvals])[:_MAX_MAP_LENGTH]
    awaiting = [item.detail for plan in plans for item in plan.waiting if item.state == "awaiting"]
    for detail in awaiting:  # each has the command that approves it
        call.operator.log.warning("%s", detail)
    call.context["ti"].xcom_push("approvals", awaiting[:_MAX_MAP_LENGTH])
    return []


@task(task_id="verdict", trigger_rule="none_failed", retries=0)
def _verdict() -> None:
    """Fail the run if an export or a gate did. `promote` cannot, or other models' approvals would not be asked for."""
    context = get_current_context()
    promote = context["ti"].task_id.removesuffix("verdict") + "promote"
    if problems := context["ti"].xcom_pull(promote, key="problems"):
        fail(context, problems)
