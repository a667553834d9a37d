"""Which keys have signed in a store, from which a writer infers the keys that its readers trust."""

from collections.abc import Iterator
from contextlib import suppress

from coldchain_registry.errors import VerificationFailed
from coldchain_registry.publish.exports import read_record
from coldchain_registry.publish.stored_bundle import named_signer
from coldchain_registry.store import Store


def is_new(store: Store) -> bool:
    """Whether nothing was ever signed into it."""
    return not any(any(store.list(prefix)) for prefix in ("exports", "log"))


def signers(store: Store) -> Iterator[str]:
    """The id of the key that each export names as its signer, oldest first. No signature is verified."""
    for item in sorted(store.list("exports"), key=lambda item: item.modified):
        with suppress(VerificationFailed):  # a damaged export is the audit's to report
            if record := read_record(store, item.key.removeprefix("exports/")):
                yield named_signer(store, record)
