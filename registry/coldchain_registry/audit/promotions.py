"""Auditing one model's promotion log, and MLflow's aliases against it."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from coldchain_registry.audit.findings import Finding, Note, Remark
from coldchain_registry.mlflow.entities import Model, Version
from coldchain_registry.mlflow.model_uri import ModelUri
from coldchain_registry.promotion.aliases import synced_length, truncation
from coldchain_registry.promotion.log import Log
from coldchain_registry.promotion.stages import mirrors, misplaced
from coldchain_registry.publish import exports


def audit_log(
    log: Log, strays: Collection[str], model: Model, kept_head: str | None, bundles: Collection[str]
) -> Iterator[Remark]:
    problems = [*log.problems, *(f"{key} was added, and is no entry." for key in strays)]
    if problem := truncation(model, log):
        problems.append(problem)
    if kept_head and not log.holds(kept_head):
        problems.append(f"The log does not hold the head that was kept, {kept_head}: it was cut short or rewritten.")
    lost = {entry.holder.bundle: entry for entry in log.entries if entry.holder.bundle not in bundles}
    for bundle, entry in lost.items():
        problems.append(f"Entry {entry.sequence} names bundle {bundle[:16]}, of which the store has no record.")
    for problem in problems:
        yield Finding(kind="log", subject=f"log of {log.name}", detail=problem)
    yield from _revoked(log)


def _revoked(log: Log) -> Iterator[Remark]:
    subject = f"log of {log.name}"
    for slot, void in sorted(log.void.items()):
        if void.reviewed:
            yield Note(kind="revocation", subject=subject, detail=f"Entry {slot} was left out by a revocation.")
        else:
            detail = (
                f"Entry {slot} was written in a revoked key's name after its revocation, and counts for nothing. "
                "Run `coldchain keys revoke` again to record that."
            )
            yield Finding(kind="revocation", subject=subject, detail=detail)
    for alias, entry in sorted(log.latest().items()):
        if log.trusted.left_out(f"exports/{entry.holder.key}", entry.holder.bundle):
            detail = f"Version {entry.holder.version} holds {alias}, and was left out by a revocation. Promote another."
            yield Finding(kind="revocation", subject=subject, detail=detail)


def audit_stages(log: Log, model: Model, versions: Sequence[Version]) -> Iterator[Remark]:
    for version, stage in misplaced(log, mirrors(model), versions):
        state = f"MLflow shows it in the stage {version.stage}, and the log puts it in {stage}"
        if synced_length(model) < log.length:
            yield Note(kind="alias", subject=version.uri, detail=f"a promotion is under way or was cut short: {state}")
        else:
            yield Finding(kind="alias", subject=version.uri, detail=f"was moved by hand: {state}")


def audit_aliases(log: Log, model: Model, versions: Mapping[int, Version]) -> Iterator[Remark]:
    latest, shown = log.latest(), synced_length(model)
    for alias in sorted({*latest, *model.aliases}):
        number, entry = model.aliases.get(alias), latest.get(alias)
        version = versions.get(number or 0)
        bundle = None if number is None else (version and exports.registered_bundle(version)) or "no bundle"
        if entry and entry.holder.bundle == bundle:
            continue
        subject = str(ModelUri(log.name, alias=alias))
        state = (
            f"MLflow shows {f'version {number}' if number else 'no such alias'}, "
            f"and the log says {f'version {entry.holder.version}' if entry else 'that it was never promoted'}"
        )
        unshown = [item.previous_holder for item in log.entries if item.alias == alias and item.sequence > shown]
        if bundle in [holder.bundle if holder else None for holder in unshown]:
            detail = f"a promotion is under way or was cut short: {state}. `coldchain reconcile` finishes it"
            yield Note(kind="alias", subject=subject, detail=detail)
        else:
            yield Finding(kind="alias", subject=subject, detail=f"was moved by hand: {state}")
