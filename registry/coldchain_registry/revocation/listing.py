"""Each key that a reader lists or that the store names: its state, and what it signed."""

from collections import Counter
from datetime import datetime
from typing import Literal

from coldchain_registry.bundle import Record
from coldchain_registry.revocation.key_use import STATEMENTS, signed_objects, signer_of
from coldchain_registry.signing.trust import Trust
from coldchain_registry.store import Store, StoredObject, in_parallel


class Key(Record):
    """The counts are of what names the key as its signer. `audit` verifies the signatures."""

    id: str
    state: Literal["trusted", "revoked", "untrusted"]
    signing: bool
    """Whether it is the signing key of these settings."""
    bundles: int
    entries: int
    statements: int
    first_used: datetime | None
    last_used: datetime | None
    revoked_at: datetime | None = None
    revoked_by: str | None = None
    """The id of the key that revoked it."""
    reason: str | None = None
    kept_bundles: int | None = None


def list_keys(store: Store, trust: Trust, own: str | None) -> list[Key]:
    """Oldest first, and then those that have signed nothing."""
    objects, used = signed_objects(store), dict[str, list[StoredObject]]()
    for item, signer in zip(objects, in_parallel(lambda item: signer_of(store, item), objects), strict=True):
        if signer:
            used.setdefault(signer, []).append(item)
    return [_key(key, used.get(key, []), trust, own) for key in dict.fromkeys([*used, *trust.revoked, *trust])]


def _key(key: str, signed: list[StoredObject], trust: Trust, own: str | None) -> Key:
    counts, revoked = Counter(item.key.partition("/")[0] for item in signed), trust.revoked.get(key)
    return Key(
        id=key,
        state="revoked" if revoked else "trusted" if key in trust else "untrusted",
        signing=key == own,
        bundles=counts["exports"],
        entries=counts["log"],
        statements=counts[STATEMENTS],
        first_used=signed[0].modified if signed else None,
        last_used=signed[-1].modified if signed else None,
        revoked_at=revoked.first.statement.time if revoked else None,
        revoked_by=revoked.first.signer if revoked else None,
        reason=revoked.first.statement.reason if revoked else None,
        kept_bundles=len(revoked.bundles) if revoked else None,
    )
