"""Lineage as it stood at some time."""

from coldchain_registry.audit.lineage import Lineage, Trace, trace, trace_record
from coldchain_registry.errors import UsageError, suggestion
from coldchain_registry.mlflow.model_uri import EXPORT_SUFFIX, ModelUri, parse_source
from coldchain_registry.promotion.aliases import holder_record, open_log, require_exported
from coldchain_registry.promotion.moments import Moment
from coldchain_registry.publish.registry import Registry


def trace_at(registry: Registry, subject: str, moment: Moment) -> Lineage:
    uri = parse_source(subject) if subject.startswith("models:") else None
    if isinstance(uri, ModelUri) and uri.version is None:
        return _of_alias(registry, uri, moment)
    traces = trace(registry, subject).exports
    moves = {(entry.name, entry.sequence): entry for item in traces for entry in item.promotions}
    return Lineage(
        subject=subject,
        exports=[_until(item, moment) for item in traces if not item.built or item.built.started <= moment.end],
        at=moment.time,
        later_that_day=moment.later_that_day(moves[key] for key in sorted(moves)),
    )


def _of_alias(registry: Registry, uri: ModelUri, moment: Moment) -> Lineage:
    if uri.alias is None or not uri.name.endswith(EXPORT_SUFFIX):
        raise UsageError(
            f"MLflow keeps no history, so nothing says which version {uri} was at {moment}. "
            "Name a version, or an alias of an exported model."
        )
    _, log = open_log(registry, uri.name)
    if uri.alias not in log.latest():
        require_exported(registry, uri.name)
        raise UsageError(f"Nothing was ever promoted to {uri}.{suggestion(uri.alias, log.latest())}")
    entry = log.latest(moment.end).get(uri.alias)
    found = [trace_record(registry, holder_record(registry.store, entry.holder))] if entry else []
    return Lineage(
        subject=str(uri),
        exports=[_until(item, moment) for item in found],
        at=moment.time,
        later_that_day=moment.later_that_day(item for item in log.entries if item.alias == uri.alias),
    )


def _until(found: Trace, moment: Moment) -> Trace:
    """A trace has every entry that gave its export an alias or took one, so the last for each alias tells."""
    entries = [entry for entry in found.promotions if entry.time <= moment.end]
    held = {entry.alias: entry.holder.bundle == found.bundle for entry in entries}
    return found.model_copy(update={"promotions": entries, "aliases": [alias for alias in held if held[alias]]})
