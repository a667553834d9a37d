"""MLflow's aliases as a view of the log: reading the two together, and making MLflow show what the log says."""

from collections.abc import Collection

from coldchain_registry.errors import UsageError, VerificationFailed, suggestion
from coldchain_registry.mlflow.entities import Model
from coldchain_registry.mlflow.model_uri import EXPORT_SUFFIX, ModelUri
from coldchain_registry.promotion.checkpoints import read_since_checkpoint, remember
from coldchain_registry.promotion.log import HEAD_FORM, Log, read_log
from coldchain_registry.promotion.log_entry import Holder
from coldchain_registry.promotion.stages import mirrors, sync_stages
from coldchain_registry.publish import exports
from coldchain_registry.publish.exports import ExportRecord
from coldchain_registry.publish.publishing import register, registered_versions
from coldchain_registry.publish.registry import Registry
from coldchain_registry.store import Store

HEAD_TAG = "coldchain.log_head"
"""On the exported model: the last entry that MLflow shows. It is written after the aliases."""


def synced_length(model: Model) -> int:
    match = HEAD_FORM.fullmatch(model.tags.get(HEAD_TAG, ""))
    return int(match["sequence"]) if match else 0


def truncation(model: Model, log: Log) -> str | None:
    """A message if MLflow has seen an entry that the log lacks. `model` must have been read before `log`."""
    head = model.tags.get(HEAD_TAG)
    if head is None or log.holds(head, or_unreviewed=True):
        return None
    return (
        f"MLflow has seen entry {head[:24]} of the log of {log.name}, which now has {log.length} and not that one. "
        f"Entries were removed, or this is another store. Restore them, or delete the model's tag {HEAD_TAG} "
        "to accept the log as it is."
    )


def open_log(registry: Registry, name: str) -> tuple[Model, Log]:
    """A model as MLflow shows it, and its verified log."""
    model = registry.tracking.model(name)
    log = read_log(registry.store, registry.trusted, name)
    if model.hidden and log.entries:
        registry.tracking.aliases(name)  # says what permission is lacking
    if problem := truncation(model, log):
        raise VerificationFailed(problem)
    return model, log


def require_exported(registry: Registry, name: str) -> None:
    """Raise `UsageError` if MLflow has no model `name`, or if it is a source model."""
    registry.tracking.aliases(name)
    if not name.endswith(EXPORT_SUFFIX):
        raise UsageError(f"{name} is not an exported model. Its exports are versions of {name}{EXPORT_SUFFIX}.")


def holder_record(store: Store, holder: Holder) -> ExportRecord:
    record = exports.read_record(store, holder.key)
    if record is None or record.digest != holder.bundle:
        raise VerificationFailed(
            f"The store no longer has bundle {holder.bundle[:16]}, which the log names as version {holder.version}."
        )
    return record


def find_record(registry: Registry, uri: ModelUri) -> ExportRecord:
    """The committed export that a URI names. An alias is resolved from the log, and MLflow must agree."""
    if uri.stage:
        require_exported(registry, uri.name)
        alias = {stage: alias for alias, stage in mirrors(registry.tracking.model(uri.name)).items()}.get(uri.stage)
        raise UsageError(
            f"{uri} names a stage, which anyone can move and the signed log does not vouch for. "
            f"Use {ModelUri(uri.name, alias=alias or 'ALIAS')}."
        )
    if uri.alias is None:
        return exports.version_record(registry.store, registry.tracking.resolve(uri))
    for attempt in range(3):  # a promotion under way is between its two writes only for a moment
        model, log = _log_for_alias(registry, uri.name, uri.alias, whole=attempt > 0)
        holder, number = log.holder(uri.alias), model.aliases.get(uri.alias)
        if holder is None:
            require_exported(registry, uri.name)
            if number is None:
                raise UsageError(f"Model {uri.name!r} has no alias {uri.alias!r}.{suggestion(uri.alias, log.latest())}")
            raise VerificationFailed(f"{uri} was set by hand in MLflow and never promoted. Use `coldchain promote`.")
        if number and exports.registered_bundle(registry.tracking.resolve(ModelUri(uri.name, number))) == holder.bundle:
            return holder_record(registry.store, holder)
    raise VerificationFailed(
        f"The log says that {uri} is version {holder.version if holder else None}, but MLflow shows "
        f"{f'version {number}' if number else 'no such alias'}.\n"
        "  It was moved by hand, or a promotion was cut short. `coldchain reconcile` sets it from the log."
    )


def _log_for_alias(registry: Registry, name: str, alias: str, *, whole: bool) -> tuple[Model, Log]:
    """As `open_log`, but a reader that has verified a head reads only the alias's entry, that head and what follows."""
    model = registry.tracking.model(name)
    log = None if whole else read_since_checkpoint(registry.store, registry.trusted, name, alias)
    if log is None or truncation(model, log):
        model, log = open_log(registry, name)
        remember(log)
    return model, log


def canonical_version(registry: Registry, name: str, holder: Holder) -> int | None:
    """The version number that a holder has now, or None if MLflow has lost it."""
    versions = registered_versions(registry, name, holder.key, holder.bundle)
    return versions[0].number if versions else None


def ensure_registered(registry: Registry, name: str, holder: Holder) -> int:
    """Register a holder again from the store if MLflow has lost it, and return its version number."""
    return (
        canonical_version(registry, name, holder) or register(registry, holder_record(registry.store, holder)).version
    )


def sync_aliases(registry: Registry, log: Log, aliases: Collection[str]) -> list[str]:
    """Set `aliases` from the log, and any whose entry MLflow does not show yet. Returns what it changed.

    MLflow has no compare-and-set, so a slow writer can overwrite a newer alias. Each therefore looks at the log
    again after writing, and goes round until it has not grown: the last to write has written the truth.
    """
    tracking, changes, wanted = registry.tracking, [], set(aliases)
    while True:
        model = tracking.model(log.name)
        log.refresh()
        length, shown = log.length, synced_length(model)
        wanted |= {entry.alias for entry in log.entries if entry.sequence > shown}
        for alias in sorted(wanted):
            holder = log.holder(alias)
            number = ensure_registered(registry, log.name, holder) if holder else None
            if model.aliases.get(alias) != number and tracking.set_alias(log.name, alias, number):
                uri = ModelUri(log.name, alias=alias)
                changes.append(f"Set {uri} to version {number}" if number else f"Removed {uri}, which no entry set")
        changes += sync_stages(registry, log, model)
        if log.head and model.tags.get(HEAD_TAG) != log.head:
            tracking.set_model_tag(log.name, HEAD_TAG, log.head)
        log.refresh()
        if log.length == length:
            return changes
