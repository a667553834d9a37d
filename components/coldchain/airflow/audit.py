"""The audit as a task."""

from datetime import UTC, datetime
from typing import Any

from coldchain.airflow.compat import Variable, XComArg, find_variable
from coldchain.airflow.operators import Call, ColdchainOperator
from coldchain_registry.errors import VerificationFailed

HEADS_VARIABLE = "coldchain_log_heads"
"""Airflow's database is apart from the store and from MLflow, so heads kept there show a log that was cut short."""
_LISTED = 20


def audit_registry(
    config: str | None = None, build_queue: str | None = None, executor_config: dict[str, Any] | None = None
) -> XComArg:
    """A task that audits, writes its report under `audits/` in the store, and fails if there is a finding.

    It reads the DAG's params `model` and `replay`, if there are any. Replaying needs a builder, so give a task that
    replays the `build_queue` or `executor_config` of the exports.
    """
    return ColdchainOperator(
        task_id="audit", step=_audit, config=config, with_key=True, queue=build_queue, executor_config=executor_config
    ).output


def _audit(call: Call) -> dict[str, Any]:
    from coldchain.api.audit import audit

    params, store, log = call.context["params"], call.services.store, call.operator.log
    name = params.get("model") or None
    kept = find_variable(HEADS_VARIABLE) or {}
    heads = {model: head for model, head in kept.items() if name in (None, model)}
    result = audit(name, replay=params.get("replay", False), heads=heads, config=call.services.settings)
    key = f"audits/{datetime.now(UTC):%Y-%m-%dT%H-%M-%S.%fZ}.json"
    store.claim(key, result.model_dump_json(indent=2).encode())
    call.context["ti"].xcom_push("report", store.url(key))
    for note in result.notes:
        log.info("Note: %s: %s", note.subject, note.detail)
    if result.findings:
        lines = [f"{finding.subject}: {finding.detail}" for finding in result.findings]
        title = f"Findings: {len(lines)}. The whole report is {store.url(key)}."
        raise VerificationFailed("\n  ".join([title, *lines[:_LISTED]]))
    Variable.set(HEADS_VARIABLE, kept | result.heads, serialize_json=True)
    log.info("No findings. The report is %s", store.url(key))
    return {"report": store.url(key), "models": len(result.models), "bundles": result.bundles}
