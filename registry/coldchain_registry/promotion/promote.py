"""Promote: verify, run the gates, take the log's next slot, then make MLflow show it."""

import logging

from coldchain_registry.errors import CheckFailed, VerificationFailed
from coldchain_registry.mlflow.entities import Version
from coldchain_registry.mlflow.model_uri import ModelUri
from coldchain_registry.promotion import moves
from coldchain_registry.promotion.aliases import canonical_version, open_log, sync_aliases
from coldchain_registry.promotion.evaluation.gate import Evaluator
from coldchain_registry.promotion.gates import require_waivable, run_gates
from coldchain_registry.promotion.moves import Move, Promotion, Superseded, move_result
from coldchain_registry.promotion.policy import AliasPolicy
from coldchain_registry.publish import exports
from coldchain_registry.publish.registry import Registry
from coldchain_registry.signing.keys import Signer

logger = logging.getLogger(__name__)


class GatesFailed(CheckFailed):
    """A promotion was refused. `promotion` has every gate's verdict."""

    def __init__(self, promotion: Promotion) -> None:
        super().__init__(promotion.refusal())
        self.promotion = promotion

    def details(self) -> dict[str, object]:
        return self.promotion.model_dump(mode="json")


def promote(
    registry: Registry,
    version: Version,
    move: Move,
    policy: AliasPolicy,
    signer: Signer | None,
    evaluate: Evaluator | None = None,
) -> Promotion:
    """Give `version` the alias if it passes the gates. With no signer this is a dry run.

    `evaluate` runs the models, if the policy has an evaluation.
    """
    require_waivable(move.waivers, policy)
    record = exports.version_record(registry.store, version)
    _, log = open_log(registry, record.name)
    bundle, verified = moves.verify_candidate(registry, record, version)
    holder = moves.as_holder(bundle, version.number)
    if move.source not in (None, holder.source_version):
        raise VerificationFailed(f"{version.uri} comes from {holder.source}, not from the version that is followed.")
    holder = holder.model_copy(update={"version": canonical_version(registry, record.name, holder) or version.number})
    while True:  # a round is lost only to a racer that got its own entry in
        last = log.latest().get(move.alias)
        if done := moves.earlier_try(log, move, holder) or (
            last if last and last.holder.bundle == holder.bundle else None
        ):
            if signer:
                sync_aliases(registry, log, [move.alias])
            return move_result(log, move, holder, "unchanged", done.previous_holder, done.gates, done)
        if move.after is not None and move.after != log.alias_head(move.alias):
            raise Superseded(f"{ModelUri(log.name, alias=move.alias)} has changed since this promotion was planned.")
        gates = verified + run_gates(registry, log, move, bundle, policy, evaluate)
        previous = last.holder if last else None
        if any(result.verdict == "fail" for result in gates):
            return move_result(log, move, holder, "refused", previous, gates)
        if signer is None:
            return move_result(log, move, holder, "allowed", previous, gates)
        if log.append(entry := moves.next_entry(registry, log, "promote", move, holder, gates), signer):
            sync_aliases(registry, log, [move.alias])
            if last and (dropped := {item.gate for item in last.gates} - {item.gate for item in gates}):
                logger.warning("These settings lack gates that %s had before: %s.", move.alias, ", ".join(dropped))
            return move_result(log, move, holder, "moved", previous, gates, entry)
        log.refresh()
