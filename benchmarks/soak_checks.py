"""After the soak: is everything that was acknowledged there, exactly once?"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import coldchain
from coldchain.workflows.services import Services
from coldchain_registry.deploy.records import deployments
from coldchain_registry.publish import exports

Acknowledged = dict[str, list[Any]]
"""By function, what its calls returned."""


def violations(names: Sequence[str], acknowledged: Acknowledged) -> Iterator[str]:
    services = Services()
    yield from _exports(services, names, acknowledged["export"])
    yield from _moves(names, moves := acknowledged["promote"] + acknowledged["rollback"])
    written = [item for result in moves + acknowledged["reconcile"] for item in result.deployments]
    yield from _deployments(services, names, [item for item in written + acknowledged["deploy"] if not item.error])
    states = {key.id: key.state for key in coldchain.keys_list().keys}
    for revocation in acknowledged["keys_revoke"]:
        if states.get(revocation.key_id) != "revoked" or revocation.left_out:
            yield f"The revocation of {revocation.key_id[:16]} was lost, or left good work out"


def _exports(services: Services, names: Sequence[str], acknowledged: list[Any]) -> Iterator[str]:
    records = {record.key: record for record in exports.valid_records(services.store)}
    shown = defaultdict(list)
    for version in (version for name in names for version in services.tracking.versions(name)):
        shown[version.tags[exports.SOURCE_TAG]].append(version.uri)
    yield from (f"{source} was doubled: {uris}" for source, uris in shown.items() if len(uris) > 1)
    for export in acknowledged:
        stored = export.key in records and records[export.key].digest == export.digest
        if not stored or export.uri not in shown[export.source]:
            yield f"{export.uri} was lost"


def _moves(names: Sequence[str], acknowledged: list[Any]) -> Iterator[str]:
    entries = {(name, entry.sequence): entry for name in names for entry in coldchain.history(name).entries}
    operations = Counter(entry.operation for entry in entries.values())
    yield from (f"Operation {operation} was doubled" for operation, count in operations.items() if count > 1)
    for move in acknowledged:
        if entries.get((move.name, move.entry.sequence)) != move.entry:
            yield f"Entry {move.entry.sequence} of {move.name} was lost"


def _deployments(services: Services, names: Sequence[str], acknowledged: list[Any]) -> Iterator[str]:
    recorded = {(name, item.to, item.number): item for name in names for item in deployments(services.store, name)}
    for (place, before), (other, after) in pairwise(sorted(recorded.items())):
        if place[:2] == other[:2] and after.number == before.number + 1 and after.bundle == before.bundle:
            yield f"Deployment {place} was doubled"
        if place[:2] == other[:2] and (after.entry or 0) < (before.entry or 0):
            yield f"Deployment {other} is of an earlier entry than the one below it"
    for result in acknowledged:
        found = recorded.get((result.name, result.to, result.number))
        if found is None or found.bundle != result.digest:
            yield f"The deployment {result.location} was lost"
