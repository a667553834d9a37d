"""Roll back: verify the previous holder, take the log's next slot, then make MLflow show it."""

from collections.abc import Callable

from coldchain_registry.errors import UsageError, suggestion
from coldchain_registry.mlflow.model_uri import ModelUri
from coldchain_registry.promotion import aliases, moves
from coldchain_registry.promotion.log import Log
from coldchain_registry.promotion.log_entry import Entry
from coldchain_registry.promotion.moves import Move, Promotion, Superseded, move_result
from coldchain_registry.publish.registry import Registry
from coldchain_registry.signing.keys import Signer


def roll_back(
    registry: Registry, name: str, move: Move, signer: Signer, is_undelivered: Callable[[Log], bool] = lambda _: False
) -> Promotion:
    """Give the alias back to the holder before the current one, or finish the last rollback if it was cut short."""
    model, log = aliases.open_log(registry, name)
    if (last := log.latest().get(move.alias)) is None:
        aliases.require_exported(registry, name)
        raise UsageError(
            f"Nothing was ever promoted to {move.alias!r} of {name}.{suggestion(move.alias, log.latest())}"
        )
    if done := moves.earlier_try(log, move):
        return _finish(registry, log, move, done)
    if last.action == "rollback" and move.operation is None:  # this may be the retry of one that was cut short
        number = aliases.canonical_version(registry, name, last.holder)
        shown = number and model.aliases.get(move.alias) == number and aliases.synced_length(model) >= last.sequence
        if not shown or is_undelivered(log):
            return _finish(registry, log, move, last)
    *earlier, current = log.succession(move.alias)
    if not earlier:
        raise UsageError(f"{move.alias} of {name} has no holder before version {current.version} to go back to.")
    record = aliases.holder_record(registry.store, earlier[-1])
    version = registry.tracking.resolve(ModelUri(name, aliases.ensure_registered(registry, name, earlier[-1])))
    bundle, gates = moves.verify_candidate(registry, record, version)
    holder = moves.as_holder(bundle, version.number)
    while not log.append(entry := moves.next_entry(registry, log, "rollback", move, holder, gates), signer):
        log.refresh()
        if (newest := log.latest()[move.alias]) != last:
            # Two people who undo one bad release at once mean one step back, not two.
            if newest.action == "rollback" and newest.holder.bundle == holder.bundle:
                return _finish(registry, log, move, newest)
            raise Superseded(
                f"{newest.by} gave {move.alias} of {name} to version {newest.holder.version} just now, "
                "so nothing was rolled back. Look at `coldchain history` before trying again."
            )
    aliases.sync_aliases(registry, log, [move.alias])
    return move_result(log, move, holder, "moved", current, gates, entry)


def _finish(registry: Registry, log: Log, move: Move, entry: Entry) -> Promotion:
    aliases.sync_aliases(registry, log, [move.alias])
    holder = entry.holder.model_copy(update={"version": aliases.ensure_registered(registry, log.name, entry.holder)})
    return move_result(log, move, holder, "unchanged", entry.previous_holder, entry.gates, entry)
