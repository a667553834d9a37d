"""Where statements are found: in the store, and pinned in the reader's folder of trusted keys."""

from collections.abc import Sequence
from pathlib import Path

from coldchain_registry.errors import UsageError
from coldchain_registry.revocation.key_use import STATEMENTS, KeyAges, statement_at
from coldchain_registry.signing.keys import TrustedKeys
from coldchain_registry.signing.statements import SignedStatement, parse_statements
from coldchain_registry.signing.trust import Trust, resolve_trust
from coldchain_registry.store import Store

PINNED_SUFFIX = ".revocation"


def statement_key(signed: SignedStatement) -> str:
    return f"{STATEMENTS}/{signed.digest}.json"


def stored_statements(store: Store) -> dict[str, SignedStatement | None]:
    """By key in the store, with None for a file that is no statement."""
    return {key: statement_at(store, key) for key in sorted(item.key for item in store.list(STATEMENTS))}


def pinned_statements(folder: Path) -> list[SignedStatement]:
    pinned = []
    for file in sorted(folder.glob(f"*{PINNED_SUFFIX}")):
        try:
            statements = parse_statements(file.read_bytes())
        except OSError as error:
            raise UsageError(f"Cannot read the revocation {file}: {error.strerror}.") from error
        if not statements:
            raise UsageError(f"{file} is not a revocation statement. Copy it again from the store's {STATEMENTS}/.")
        pinned += statements
    return pinned


def read_trust(
    store: Store, listed: TrustedKeys, pinned: Sequence[SignedStatement], carried: Sequence[SignedStatement] = ()
) -> Trust:
    """What a reader of this store trusts now. `carried` statements came with a bundle."""
    found = [*filter(None, stored_statements(store).values()), *carried]
    return resolve_trust(listed, pinned, found, KeyAges(store).is_older)
