"""The gates that an export must pass to hold an alias. Each gives its verdict with its figures."""

import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from coldchain_registry.bundle import Contract, TensorSpec, TrainingRun, shape_fits
from coldchain_registry.deploy.layouts import obstacle
from coldchain_registry.errors import CheckFailed, ColdchainError, UsageError, VerificationFailed, suggestion
from coldchain_registry.promotion.aliases import holder_record
from coldchain_registry.promotion.bounds import judge_metric
from coldchain_registry.promotion.evaluation.figures import Evaluation
from coldchain_registry.promotion.evaluation.gate import Evaluator, judge_evaluation
from coldchain_registry.promotion.log import Log
from coldchain_registry.promotion.log_entry import GateResult
from coldchain_registry.promotion.moves import Move
from coldchain_registry.promotion.policy import AliasPolicy
from coldchain_registry.promotion.signed_metrics import gated_training
from coldchain_registry.publish.registry import Registry
from coldchain_registry.publish.stored_bundle import StoredBundle, read_signed

APPROVAL = "approval"
EVALUATION = "evaluation"
_WAIVABLE = ("equivalence", "contract", "metrics", EVALUATION, "size", "requires_alias", "deploy")
_UNWAIVABLE = ("signature", "digests", APPROVAL)


@dataclass(frozen=True)
class _Current:
    """The holder that a candidate is compared with. With no bundle, `label` says why it cannot be read."""

    label: str
    bundle: StoredBundle | None


def require_waivable(waivers: Mapping[str, str], policy: AliasPolicy) -> None:
    known = [*_WAIVABLE, *(f"metrics.{name}" for name in policy.metrics)]
    for gate, reason in waivers.items():
        if gate in _UNWAIVABLE:
            raise UsageError(f"The {gate} gate cannot be waived.")
        if gate not in known:
            raise UsageError(f"There is no gate named {gate!r}.{suggestion(gate, known)}")
        if not reason.strip():
            raise UsageError(f"Waiving the {gate} gate needs a reason: --waive '{gate}=WHY'.")


def run_gates(
    registry: Registry, log: Log, move: Move, candidate: StoredBundle, policy: AliasPolicy, evaluate: Evaluator | None
) -> list[GateResult]:
    def result(gate: str, passed: bool, detail: str, evaluation: Evaluation | None = None) -> GateResult:
        waiver = None if passed else move.waivers.get(gate) or move.waivers.get(gate.partition(".")[0])
        verdict = "pass" if passed else "waived" if waiver else "fail"
        return GateResult(gate=gate, verdict=verdict, detail=detail, waiver=waiver, evaluation=evaluation)

    current = _current(registry, log, move.alias)
    results = [result(*verdict) for verdict in _verdicts(registry, log, candidate, current, policy)]
    evaluations = _evaluations(candidate, current, policy, evaluate, waived=EVALUATION in move.waivers)
    results += [result(EVALUATION, *verdict) for verdict in evaluations]
    if policy.approval or policy.separate_approver:
        results.append(result(APPROVAL, *_approval(move, policy)))
    return results


def _verdicts(
    registry: Registry, log: Log, candidate: StoredBundle, current: _Current | None, policy: AliasPolicy
) -> Iterator[tuple[str, bool, str]]:
    if policy.equivalence:
        yield "equivalence", *_equivalence(candidate)
    if policy.contract:
        yield "contract", *_contract(candidate, current)
    if policy.metrics:
        ours = gated_training(registry, candidate.manifest.source)
        theirs = gated_training(registry, current.bundle.manifest.source) if current and current.bundle else None
        label = current.label if current else None
        for name, bounds in policy.metrics.items():
            if ours and name in ours.metrics:
                before = theirs.metrics.get(name) if theirs else None
                yield f"metrics.{name}", *judge_metric(name, bounds, ours.metrics[name], label, before)
            else:
                yield f"metrics.{name}", False, _no_metric(name, ours)
    if policy.max_size_growth is not None:
        yield "size", *_size(candidate, current, policy.max_size_growth)
    if layouts := sorted({destination.layout for destination in policy.deploy}):
        obstacles = [why for layout in layouts if (why := obstacle(candidate, layout))]
        yield "deploy", not obstacles, "; ".join(obstacles) or f"can be served by {' and '.join(layouts)}"
    if required := policy.requires_alias:
        holder = log.holder(required)
        detail = f"{required} is held by {f'version {holder.version}' if holder else 'no version'}"
        yield "requires_alias", holder is not None and holder.bundle == candidate.record.digest, detail


def _evaluations(
    candidate: StoredBundle, current: _Current | None, policy: AliasPolicy, evaluate: Evaluator | None, *, waived: bool
) -> Iterator[tuple[bool, str, Evaluation | None]]:
    """One verdict for each variant that will be served. Data that cannot be read is no fault of the candidate's."""
    if policy.evaluation is None:
        return
    if evaluate is None:
        raise UsageError("The policy has an evaluation, and this caller passed nothing that can run a model.")
    holder, label = (current.bundle, current.label) if current else (None, None)
    for variant in policy.evaluated_variants(candidate.manifest):
        if variant not in candidate.manifest.variants:
            yield False, f"the {variant} variant is to be judged, and this export has none", None
            continue
        try:
            found = evaluate(policy.evaluation, candidate, holder, variant)
        except ColdchainError as error:
            if not (waived or isinstance(error, CheckFailed)):
                raise
            yield False, str(error), None
        else:
            yield *judge_evaluation(policy.evaluation, found, label), found


def _approval(move: Move, policy: AliasPolicy) -> tuple[bool, str]:
    if not move.approved_by:
        return False, "a person must approve; name them with --approved-by"
    if policy.separate_approver and _person(move.approved_by) == _person(move.by):
        return False, f"{move.by} is the promoter, so someone else must approve"
    return True, f"approved by {move.approved_by}"


def _person(name: str) -> str:
    """A name, whatever its case, spacing and invisible characters."""
    letters = unicodedata.normalize("NFKC", name).casefold()
    return "".join(letter for letter in letters if letter.isprintable() and not letter.isspace())


def _current(registry: Registry, log: Log, alias: str) -> _Current | None:
    if (holder := log.holder(alias)) is None:
        return None
    try:
        return _Current(f"version {holder.version}", read_signed(registry, holder_record(registry.store, holder)))
    except VerificationFailed as error:  # a damaged holder must remain replaceable, by a waiver
        return _Current(f"version {holder.version}, which cannot be read ({error})", None)


def _equivalence(candidate: StoredBundle) -> tuple[bool, str]:
    checks = candidate.checks
    doubts = [
        f'{variant} output "{name}": {output.reason}'
        for variant, check in checks.variants.items()
        for name, output in check.outputs.items()
        if output.verdict == "inconclusive"
    ]
    return checks.verdict == "pass", "; ".join([f"the check's verdict is {checks.verdict}", *doubts])


def _contract(candidate: StoredBundle, current: _Current | None) -> tuple[bool, str]:
    if current is None:
        return True, "there is no holder to compare with"
    if current.bundle is None:
        return False, f"cannot compare with {current.label}"
    if breaks := contract_breaks(current.bundle.contract, candidate.contract):
        return False, f"callers of {current.label} would break: {'; '.join(breaks)}"
    return True, f"compatible with {current.label}"


def contract_breaks(old: Contract, new: Contract) -> list[str]:
    """Why a caller of `old` could not call `new`. Inputs may widen; outputs may narrow or be added."""
    breaks = [f'input "{name}" is new' for name in new.inputs if name not in old.inputs]
    for side, before, after in (("input", old.inputs, new.inputs), ("output", old.outputs, new.outputs)):
        for name, spec in before.items():
            if name not in after:
                breaks.append(f'{side} "{name}" is gone')
            elif not (_covers(after[name], spec) if side == "input" else _covers(spec, after[name])):
                breaks.append(f'{side} "{name}" was {spec.describe()} and is {after[name].describe()}')
    return breaks + (["the state is carried differently"] if old.state != new.state else [])


def _covers(wide: TensorSpec, narrow: TensorSpec) -> bool:
    same_or_narrower = wide.shape is None if narrow.shape is None else shape_fits(wide.shape, narrow.shape)
    return wide.dtype == narrow.dtype and same_or_narrower


def _no_metric(name: str, training: TrainingRun | None) -> str:
    if not (training and training.other_models):
        return f"the training run has no finite value of {name}"
    advice = (
        f'Log one in a new run with mlflow.log_metric("{name}", VALUE, model_id="{training.model_id}")'
        if training.model_id
        else "Log each model in a run of its own"
    )
    return f"the training run has several models, and no finite value of {name} that is surely this one's. {advice}"


def _size(candidate: StoredBundle, current: _Current | None, allowed: float) -> tuple[bool, str]:
    """Compare the variant that grew most, since a deployment ships one of them."""
    if current is None:
        return True, "there is no holder to compare with"
    if current.bundle is None:
        return False, f"cannot compare with {current.label}"
    new, old = candidate.manifest.variants, current.bundle.manifest.variants
    growth, name = max((new[name].size_bytes / max(old[name].size_bytes, 1) - 1, name) for name in new if name in old)
    sizes = f"{name} has {new[name].size_bytes:,} bytes and had {old[name].size_bytes:,} in {current.label}"
    return growth <= allowed + 1e-12, f"{sizes}: {growth:+.1%}, and the limit is {allowed:+.1%}"
