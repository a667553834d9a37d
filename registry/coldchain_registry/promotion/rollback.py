"""Roll back: verify the previous holder, take the log's next slot, then make MLflow show it."""

from coldchain_registry.errors import UsageError, suggestion
from coldchain_registry.mlflow.model_uri import ModelUri
from coldchain_registry.promotion.aliases import (
    holder_record,
    open_log,
    require_exported,
    show_log,
    shown_length,
    standing_version,
)
from coldchain_registry.promotion.log import Log
from coldchain_registry.promotion.log_entry import Entry
from coldchain_registry.promotion.moves import (
    Move,
    Promotion,
    Superseded,
    as_holder,
    earlier_try,
    move_result,
    next_entry,
    verify_candidate,
)
from coldchain_registry.publish.registry import Registry
from coldchain_registry.signing.keys import SigningKey


def roll_back(registry: Registry, name: str, move: Move, signer: SigningKey) -> Promotion:
    """Give the alias back to the holder before the current one."""
    model, log = open_log(registry, name)
    if (last := log.latest().get(move.alias)) is None:
        require_exported(registry, name)
        raise UsageError(
            f"Nothing was ever promoted to {move.alias!r} of {name}.{suggestion(move.alias, log.latest())}"
        )
    if done := earlier_try(log, move):
        return _finish(registry, log, move, done)
    if last.action == "rollback" and move.operation is None:  # this may be the retry of one that was cut short
        shown = model.aliases.get(move.alias) == standing_version(registry, name, last.holder)
        if not shown or shown_length(model) < last.sequence:
            return _finish(registry, log, move, last)
    *earlier, current = log.succession(move.alias)
    if not earlier:
        raise UsageError(f"{move.alias} of {name} has no holder before version {current.version} to go back to.")
    record = holder_record(registry.store, earlier[-1])
    version = registry.tracking.resolve(ModelUri(name, standing_version(registry, name, earlier[-1])))
    bundle, gates = verify_candidate(registry, record, version)
    holder = as_holder(bundle, version.number)
    while not log.append(entry := next_entry(registry, log, "rollback", move, holder, gates), signer):
        log.refresh()
        if (newest := log.latest()[move.alias]) != last:
            # Two people who undo one bad release at once mean one step back, not two.
            if newest.action == "rollback" and newest.holder.bundle == holder.bundle:
                return _finish(registry, log, move, newest)
            raise Superseded(
                f"{newest.by} gave {move.alias} of {name} to version {newest.holder.version} just now, "
                "so nothing was rolled back. Look at `coldchain history` before trying again."
            )
    show_log(registry, log, [move.alias])
    return move_result(log, move, holder, "moved", current, gates, entry)


def _finish(registry: Registry, log: Log, move: Move, entry: Entry) -> Promotion:
    show_log(registry, log, [move.alias])
    holder = entry.holder.model_copy(update={"version": standing_version(registry, log.name, entry.holder)})
    return move_result(log, move, holder, "unchanged", entry.previous_holder, entry.gates, entry)
