"""Revoke: see that the signer may, review the key's work, store the statement, then make MLflow show the logs."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Literal

from coldchain_registry.bundle import Record
from coldchain_registry.errors import UsageError, VerificationFailed
from coldchain_registry.promotion.aliases import open_log, sync_aliases
from coldchain_registry.promotion.moves import require_text
from coldchain_registry.publish.registry import Registry
from coldchain_registry.publish.signers import signers
from coldchain_registry.revocation.key_use import STATEMENTS, KeyAges, signed_objects, signer_of
from coldchain_registry.revocation.reading import statement_key, stored_statements
from coldchain_registry.revocation.review import Review, SignedItem, review_key
from coldchain_registry.signing.keys import Signer
from coldchain_registry.signing.statements import SignedStatement, Statement, statement_file
from coldchain_registry.signing.trust import RevokedKey, Trust, resolve_trust
from coldchain_registry.store import Store

KEY_ID_FORM = re.compile(r"[0-9a-f]{16,64}")


@dataclass(frozen=True)
class Request:
    """Who revokes which key, why, and what is in doubt."""

    key: str
    public_pem: bytes | None
    by: str
    reason: str
    since: datetime | None = None
    heads: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not (self.by.strip() and self.reason.strip()):
            raise UsageError("A revocation's reason and a person's name cannot be blank.")
        require_text(self.by, self.reason)
        if self.since and self.since > datetime.now(UTC):
            raise UsageError(f"{self.since:%Y-%m-%d %H:%M:%S} UTC is in the future, so nothing would be left out.")


class Revocation(Record):
    """What a revocation did, or would do."""

    key_id: str
    outcome: Literal["revoked", "unchanged", "allowed"]
    """`unchanged`: earlier statements say all of this. `allowed`: a dry run."""
    kept: list[SignedItem]
    left_out: list[SignedItem]
    heads: dict[str, str]
    """By model, the key's last entry that stays good."""
    location: str | None = None
    """Where the statement is in the store."""
    pinned: str | None = None
    """Its copy in the folder of trusted keys."""
    repairs: list[str] = []
    problems: list[str] = []
    """What is still wrong with the key's bundles, or with the logs that lost an entry."""


def full_key_id(store: Store, start: str) -> str:
    """The id of the one key in the store whose id starts so."""
    named = {signer_of(store, item) for item in signed_objects(store)}
    matches = [key for key in named if key and key.startswith(start)]
    if len(matches) != 1:
        raise UsageError(f"{len(matches)} keys in the store have an id that starts {start}. See `coldchain keys list`.")
    return matches[0]


def revoke(
    registry: Registry, request: Request, signer: Signer, *, dry_run: bool = False
) -> tuple[Revocation, SignedStatement | None]:
    """Revoke a key. Also returns the statement that says all of the result, unless this is a dry run."""
    store, before = registry.store, registry.trusted.revoked.get(request.key)
    _require_allowed(registry, request.key, signer)
    pem = _trusted_pem(registry, request)
    review = review_key(registry, request.key, pem, request.since, request.heads)
    result = Revocation(
        key_id=request.key,
        outcome="allowed",
        kept=[item for item in review.items if not item.left_out],
        left_out=[item for item in review.items if item.left_out],
        heads=review.heads,
        problems=review.problems,
    )
    if dry_run:
        return result, None
    signed = earlier = _saying_the_same(before, review, signer)
    if signed is None:
        signed = SignedStatement.sign(_statement(request, pem, review), signer)
        store.claim(statement_key(signed), statement_file([signed]))
    repairs, problems = _repair(replace(registry, trusted=_with(registry.trusted, signed)), review)
    update = {
        "outcome": "unchanged" if earlier else "revoked",
        "location": store.url(statement_key(signed)),
        "repairs": repairs,
        "problems": review.problems + problems,
    }
    return result.model_copy(update=update), signed


def _require_allowed(registry: Registry, key: str, signer: Signer) -> None:
    store, trust = registry.store, registry.trusted
    if key == signer.id:
        raise UsageError(
            f"Key {key[:16]} is the signing key, and a key cannot revoke itself.\n"
            "  Make a new key, put its public key in every trusted_keys folder, and revoke with that."
        )
    if key in trust and not KeyAges(store).is_older(key, signer.id):
        raise UsageError(
            f"Key {key[:16]} is trusted, and did not sign in this store before the signing key {signer.id[:16]} did. "
            "Only a newer key can revoke it.\n"
            "  Revoke it with a new key. If it has signed nothing, take it out of every trusted_keys folder instead."
        )
    stored = {signed.id for signed in stored_statements(store).values() if signed}
    if key in trust.revoked and (lost := [item for item in trust.revoked[key].signed if item.id not in stored]):
        raise UsageError(
            f"The trusted_keys folder has a revocation of key {key[:16]} that this store lacks.\n"
            f"  If it was deleted, copy it to {store.url(statement_key(lost[0]))}. If it is from another store's "
            f"{STATEMENTS}/, give each store a folder of its own."
        )


def _trusted_pem(registry: Registry, request: Request) -> bytes | None:
    """The key's PEM if its work was trusted: it is listed, or it began the store. A stranger's work never stays."""
    trust, key = registry.trusted, request.key
    if key in trust.revoked:
        return trust.revoked[key].public_pem
    if key in trust or key != next(signers(registry.store), None):
        return trust.get(key)
    if request.public_pem is None:
        raise UsageError(f"Key {key[:16]} signed the store's oldest export. Name its public key's file, not its id.")
    return request.public_pem


def _saying_the_same(before: RevokedKey | None, review: Review, signer: Signer) -> SignedStatement | None:
    for signed in before.signed if before else ():
        old = signed.statement
        same = (old.heads, old.bundles, old.statements) == (
            review.heads,
            sorted(review.bundles),
            sorted(review.statements),
        )
        if same and signed.signer == signer.id and review.void.items() <= old.void.items():
            return signed
    return None


def _statement(request: Request, pem: bytes | None, review: Review) -> Statement:
    return Statement(
        revoked=request.key,
        public_key=pem.decode() if pem else None,
        time=datetime.now(UTC),
        by=request.by,
        reason=request.reason,
        since=request.since,
        heads=review.heads,
        bundles=sorted(review.bundles),
        statements=sorted(review.statements),
        void=review.void,
    )


def _with(trust: Trust, signed: SignedStatement) -> Trust:
    return resolve_trust(dict(trust), [*trust.statements, signed])


def _repair(registry: Registry, review: Review) -> tuple[list[str], list[str]]:
    """Take the aliases back from the entries that were left out. Returns what changed, and what is still wrong."""
    repairs, problems = [], []
    for name in sorted(review.models):
        try:
            model, log = open_log(registry, name)
            repairs += sync_aliases(registry, log, {*model.aliases, *log.latest()}) if model.exists else []
        except VerificationFailed as error:
            problems.append(str(error))
    return repairs, problems
