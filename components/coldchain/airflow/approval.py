"""A person's approval. Each request is a run of its own, so that waiting for one holds up nothing else."""

import re
from collections.abc import Iterable
from itertools import count
from typing import TYPE_CHECKING, Any

from coldchain.airflow.compat import DAG, HAS_APPROVALS, AirflowSkipException, Param, count_runs
from coldchain.airflow.operators import Call, ColdchainOperator
from coldchain_registry.errors import CheckFailed
from coldchain_registry.mlflow.model_uri import ModelUri

if TYPE_CHECKING:
    from coldchain_registry.promotion.evaluation.figures import Evaluation
    from coldchain_registry.reconcile.planning import Step

APPROVAL_DAG = "approve_promotion"
_MAX_OPEN_REQUESTS = 1000


def approval_dag(config: str | None = None, signing_queue: str | None = None, **approval: Any) -> DAG | None:
    """The DAG that `promote_followers` starts. `approval` goes to `ApprovalOperator`: `assigned_users`, `notifiers`.

    There is none before Airflow 3.1, where a promotion is approved by command.
    """
    if not HAS_APPROVALS:
        return None
    from coldchain.airflow.asking import Approval

    with DAG(
        APPROVAL_DAG,
        description="Asks a person to approve one promotion. Started by the registry DAG.",
        schedule=None,
        is_paused_upon_creation=False,
        max_active_runs=_MAX_OPEN_REQUESTS,
        params={"model": Param("", type="string"), "request": Param("", type="string")},
        tags=["coldchain"],
    ) as dag:
        review = ColdchainOperator(task_id="review", step=_review, config=config, with_key=True, multiple_outputs=True)
        question: Any = review.output
        answer = Approval(task_id="ask", subject=question["subject"], body=question["body"], **approval).output
        ColdchainOperator(
            task_id="record_answer",
            step=_record,
            arguments={"answer": answer},
            config=config,
            with_key=True,
            queue=signing_queue,
        )
    return dag


def approval_requests(call: Call, steps: Iterable["Step"]) -> list[dict[str, Any]]:
    """A run to start for each step that has no live one. A run that ended without settling its step is followed up."""
    requests = []
    for step in steps:
        title = re.sub(r"[^A-Za-z0-9_-]", "_", f"{step.model[:80]}-{step.status.source.number}-to-{step.alias[:80]}")
        for asked in count(1):
            run_id = f"{title}__{step.id[:12]}-{asked}"
            if not count_runs(call.context, APPROVAL_DAG, run_id):
                requests.append({"trigger_run_id": run_id, "conf": {"model": step.model, "request": step.id}})
                break
            if call.is_live(APPROVAL_DAG, run_id):
                break
    return requests


def _review(call: Call) -> dict[str, str]:
    from coldchain.workflows.evaluate import evaluator
    from coldchain_registry.reconcile.following import try_step

    services, step = call.services, _open_step(call)
    policy = services.settings.watch(step.model).policy.gates(step.alias)
    promotion = try_step(services.registry, step, policy, None, call.by, None, evaluator(services))
    call.show(ModelUri(promotion.name, promotion.version))
    source = f"{step.model} version {step.status.source.number}, which is now {step.followed}"
    holder = f"version {promotion.previous_version}" if promotion.previous_version else "no version"
    gates = [[gate.gate, gate.verdict, gate.detail] for gate in promotion.gates if gate.gate != "approval"]
    paragraphs = [
        _text(f"It was frozen from {source}. At present {holder} holds {step.alias}."),
        _table([["gate", "verdict", "detail"], *gates]),
        *(_figures(gate.evaluation) for gate in promotion.gates if gate.evaluation),
        "The gates run again after your answer.",
        f"[Open this version in MLflow]({call.operator.link})" if call.operator.link else "",
    ]
    subject = f"Promote {promotion.name} version {promotion.version} to {step.alias}?"
    return {"subject": subject, "body": "\n\n".join(paragraphs)}


def _record(call: Call, answer: dict[str, Any]) -> dict[str, str]:
    from coldchain.workflows.reconcile import Reconciler
    from coldchain_registry.reconcile.following import reject_step

    step, person = _open_step(call), answer["by"]
    call.show(ModelUri(step.model, step.status.source.number))
    if answer["approved"]:
        reconciler = Reconciler(call.services)
        result = reconciler.take(step, call.by, approved_by=person)
        for deployment in reconciler.deploy(call.by, step.model, step.alias):
            call.operator.log.info("%s", deployment.describe())
        for failure in reconciler.failures:  # a retry would find the request closed
            call.operator.log.warning("%s\n  The registry DAG tries again until it succeeds.", failure.error)
    else:
        result = reject_step(call.services.registry, step, person)
    if result.state == "refused":
        raise CheckFailed(result.detail)
    return {"state": result.state, "detail": result.detail}


def _open_step(call: Call) -> "Step":
    """The open step that the run's params name. It comes from the registry, so they cannot promote anything else."""
    from coldchain.workflows.reconcile import Reconciler

    params = call.context["params"]
    plan = Reconciler(call.services).plan(params["model"])
    for step in plan.approvals + plan.steps:
        if step.id == params["request"]:
            return step
    raise AirflowSkipException("This request is no longer open: the source alias or the promoted one has moved since.")


def _figures(evaluation: "Evaluation") -> str:
    against = f", against {evaluation.baseline.uri}" if evaluation.baseline else ""
    title = f"The {evaluation.candidate.variant} variant on {evaluation.data}{against}"
    return f"{_text(f'{title}. The data has the SHA-256 {evaluation.data_digest}.')}\n\n{_table(evaluation.table())}"


def _table(rows: list[list[str]]) -> str:
    header, *lines = (f"| {' | '.join(map(_text, row))} |" for row in rows)
    return "\n".join([header, "|---" * len(rows[0]) + "|", *lines])


def _text(text: str) -> str:
    """Markdown in which a model's or a metric's name cannot become a link, an image or another row."""
    return re.sub(r"[^A-Za-z0-9 ,]", lambda match: f"&#{ord(match[0])};", " ".join(text.split()))
