"""Which key each export, log entry and statement names as its signer, in the order that the store received them."""

from collections.abc import Iterator
from contextlib import suppress

from coldchain_registry.errors import VerificationFailed
from coldchain_registry.promotion.log_entry import claims_of
from coldchain_registry.publish.exports import read_record
from coldchain_registry.publish.stored_bundle import named_signer
from coldchain_registry.signing.statements import SignedStatement, parse_statements
from coldchain_registry.store import Store, StoredObject

STATEMENTS = "revocations"

_named_signers: dict[tuple[str, StoredObject], str] = {}
"""By the object's URL and listing. No object is ever rewritten, so a process reads each only once."""


def signed_objects(store: Store) -> list[StoredObject]:
    """Oldest first, by the store's clock, which no signer sets."""
    objects = [item for prefix in ("exports", "log", STATEMENTS) for item in store.list(prefix)]
    return sorted(objects, key=lambda item: (item.modified, item.key))


def statement_at(store: Store, key: str) -> SignedStatement | None:
    with suppress(VerificationFailed):  # a file that is too large, or has an impossible name, is no statement
        return next(iter(parse_statements(store.read(key) or b"")), None)
    return None


def signer_of(store: Store, item: StoredObject) -> str | None:
    """The id of the key that an object names. No signature is verified."""
    kind, _, name = item.key.partition("/")
    with suppress(VerificationFailed):  # damage is the audit's to report
        if kind == "log":
            return claims_of(store.read(item.key) or b"").signer
        if kind == "exports" and (record := read_record(store, name)):
            return named_signer(store, record)
        if kind == STATEMENTS and (signed := statement_at(store, item.key)):
            return signed.signer
    return None


class KeyAges:
    """Which of two keys was used first. It reads the store only as far as the first use of either."""

    def __init__(self, store: Store) -> None:
        self._seen: list[str] = []
        self._unread = self._signers(store)

    def is_older(self, key: str, other: str) -> bool:
        while not (first := next((item for item in self._seen if item in (key, other)), None)):
            if (signer := next(self._unread, None)) is None:
                return False
            self._seen.append(signer)
        return first != other

    def _signers(self, store: Store) -> Iterator[str]:
        for item in signed_objects(store):
            known = store.url(item.key), item
            if signer := _named_signers.get(known) or signer_of(store, item):
                _named_signers[known] = signer
                if signer not in self._seen:
                    yield signer
