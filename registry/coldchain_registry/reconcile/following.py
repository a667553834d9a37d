"""Acting on a plan: taking an export through the gates of the alias that follows its source, and repairing MLflow."""

import shlex
from collections.abc import Callable
from typing import Literal

from coldchain_registry.bundle import Record
from coldchain_registry.errors import VerificationFailed
from coldchain_registry.mlflow.model_uri import EXPORT_SUFFIX, ModelUri
from coldchain_registry.promotion.aliases import open_log, sync_aliases
from coldchain_registry.promotion.evaluation.gate import Evaluator
from coldchain_registry.promotion.gates import APPROVAL
from coldchain_registry.promotion.log_entry import GateResult
from coldchain_registry.promotion.moves import Move, Promotion, Superseded
from coldchain_registry.promotion.policy import AliasPolicy
from coldchain_registry.promotion.promote import promote
from coldchain_registry.publish import exports
from coldchain_registry.publish.publishing import register, registered_versions
from coldchain_registry.publish.registry import Registry
from coldchain_registry.reconcile.planning import Step
from coldchain_registry.reconcile.status_tags import describe_follow, set_follow_status
from coldchain_registry.signing.keys import Signer

StepState = Literal["promoted", "held", "awaiting", "refused", "rejected", "superseded"]


class StepResult(Record):
    subject: str
    state: StepState
    detail: str
    gates: list[GateResult] = []


def take_step(
    registry: Registry,
    step: Step,
    policy: AliasPolicy,
    signer: Callable[[], Signer],
    by: str,
    approved_by: str | None,
    announce: Callable[[Promotion], None],
    evaluate: Evaluator,
) -> StepResult:
    """Promote and `announce` it, or else record why not, so that the step is not pending any more."""
    if step.key is None:
        return _settle(registry, step, "held", f"The holder of {step.alias} already comes from this version.")
    try:
        promotion = try_step(registry, step, policy, signer(), by, approved_by, evaluate)
    except Superseded as error:
        return StepResult(subject=_subject(step), state="superseded", detail=str(error))
    except VerificationFailed as error:
        return _settle(registry, step, "refused", str(error))
    if [result.gate for result in promotion.failed] == [APPROVAL]:
        detail = (
            f"{promotion.uri} has passed the other gates of {step.alias}, and awaits approval. "
            f"To give it by command: {approval_command(promotion.name, promotion.version, step.alias)}"
        )
        return _settle(registry, step, "awaiting", detail, promotion)
    if promotion.failed:
        return _settle(registry, step, "refused", promotion.refusal(), promotion)
    announce(promotion)
    detail = f"Promoted {promotion.uri} to {step.alias}."
    describe_follow(registry.tracking, step.model, step.status.source.number, step.alias, detail)
    return StepResult(subject=_subject(step), state="promoted", detail=detail, gates=promotion.gates)


def try_step(
    registry: Registry,
    step: Step,
    policy: AliasPolicy,
    signer: Signer | None,
    by: str,
    approved_by: str | None,
    evaluate: Evaluator,
) -> Promotion:
    """Promote the step's export, registering it again if MLflow has lost it. With no signer, only the gates run."""
    source = step.status.source
    record = exports.read_record(registry.store, step.key or "")
    if record is None or record.name != step.model + EXPORT_SUFFIX:
        raise VerificationFailed(f"The store has no export {step.key} of {step.model}.")
    move = Move(
        alias=step.alias,
        by=by,
        reason=f"{step.followed} moved to version {source.number}",
        approved_by=approved_by,
        operation=step.id,
        after=step.status.after,
        source_aliases={step.follow: source},
        source=source,
    )
    versions = registered_versions(registry, record.name, record.key, record.digest)
    version = versions[0] if versions else registry.tracking.resolve(ModelUri.parse(register(registry, record).uri))
    return promote(registry, version, move, policy, signer, evaluate)


def approval_command(name: str, version: int, alias: str) -> str:
    return shlex.join(["coldchain", "promote", name, str(version), "--alias", alias, "--approved-by", "YOUR_NAME"])


def reject_step(registry: Registry, step: Step, rejected_by: str) -> StepResult:
    return _settle(registry, step, "rejected", f"{rejected_by} rejected this version for {step.alias}.")


def repair(registry: Registry, name: str) -> list[str]:
    """Set an exported model's aliases from its log, and remove its duplicate versions. Returns what it changed."""
    model, log = open_log(registry, name)
    groups = list(exports.by_bundle(registry.tracking.versions(name)).values())
    if not log.entries and not any(exports.read_record(registry.store, g[0].tags[exports.KEY_TAG]) for g in groups):
        return []  # nothing in this store says that the model is ours to change
    changes = sync_aliases(registry, log, {*model.aliases, *log.latest()})
    for canonical, *duplicates in groups:
        for duplicate in duplicates:
            if registry.tracking.delete_version(duplicate):
                changes.append(f"Removed {duplicate.uri}, a duplicate of version {canonical.number}")
    return changes


def _subject(step: Step) -> str:
    return str(ModelUri(step.model + EXPORT_SUFFIX, alias=step.alias))


def _settle(
    registry: Registry, step: Step, state: StepState, detail: str, promotion: Promotion | None = None
) -> StepResult:
    set_follow_status(
        registry.tracking, step.model, step.alias, step.status.model_copy(update={"state": state}), detail
    )
    return StepResult(subject=_subject(step), state=state, detail=detail, gates=promotion.gates if promotion else [])
