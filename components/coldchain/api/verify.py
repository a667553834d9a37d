"""`verify`: is this folder what was signed?"""

from pathlib import Path

from coldchain.config.settings import Config
from coldchain.workflows.services import Services
from coldchain_registry.bundle import Bundle
from coldchain_registry.signing.keys import read_public_keys
from coldchain_registry.signing.signatures import carried_statements, verify_bundle


def verify(
    folder: str | Path, *, key: str | Path | None = None, allow_unsigned: bool = False, config: Config = None
) -> Bundle:
    """Check a bundle's signature and every file's digest, offline.

    `key` is the one public key to accept; without it, the trusted keys of the settings are. A bundle by a
    revoked key passes if a statement by an accepted key keeps it.
    Raises `VerificationFailed`, which lists each changed, missing or added file.
    """
    given, carried = read_public_keys([Path(key)] if key else []), carried_statements(Path(folder))
    return verify_bundle(Path(folder), Services(config).offline_trust(given, carried), allow_unsigned=allow_unsigned)
