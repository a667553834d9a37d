"""`keys revoke`: end trust in a key, and keep what it signed in good faith."""

import logging
import os
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path

from coldchain.config.settings import Config
from coldchain.workflows.deploy import catch_up
from coldchain.workflows.services import Services, current_user
from coldchain_registry.mlflow.embedded import create_file
from coldchain_registry.promotion.moments import Moment
from coldchain_registry.revocation.reading import PINNED_SUFFIX
from coldchain_registry.revocation.revoking import KEY_ID_FORM, Request, Revocation, full_key_id, revoke
from coldchain_registry.signing.keys import read_public_keys
from coldchain_registry.signing.statements import SignedStatement, statement_file

log = logging.getLogger(__name__)


def keys_revoke(
    key: str | Path,
    *,
    reason: str,
    since: datetime | str | None = None,
    heads: Mapping[str, str] | None = None,
    by: str | None = None,
    dry_run: bool = False,
    config: Config = None,
) -> Revocation:
    """Audit what a key signed, and sign a statement of what stays good. The signing key must be a newer one.

    `key` is a public key's file, or a key's id. What the key signed from `since`, or after the `heads` of an earlier
    audit, is left out, and so is all the work of a key that was never trusted. A later call can leave out more, but
    bring nothing back: look first with `dry_run`.
    """
    services, pem = Services(config), None
    if KEY_ID_FORM.fullmatch(str(key)) and not os.path.lexists(key):
        key_id = full_key_id(services.store, str(key))
    else:
        ((key_id, pem),) = read_public_keys([Path(key)]).items()
    moment = None if since is None else Moment.parse(since).time
    request = Request(key_id, pem, current_user() if by is None else by, reason, moment, heads or {})
    signer = services.signer
    log.info("Auditing what key %s signed", key_id[:16])
    result, signed = revoke(services.registry, request, signer, dry_run=dry_run)
    if signed is None:
        return result
    pinned = _pin(services.trusted_folder, signed)
    deployed = [item for name in services.settings.destinations() for item in catch_up(services, name, request.by)]
    repairs = result.repairs + [item.describe() for item in deployed if item.outcome == "deployed"]
    problems = result.problems + [item.error for item in deployed if item.error]
    return result.model_copy(update={"pinned": pinned, "repairs": repairs, "problems": problems})


def _pin(folder: Path, signed: SignedStatement) -> str | None:
    file = folder / f"{signed.statement.revoked[:16]}-{signed.id[:8]}{PINNED_SUFFIX}"
    try:
        create_file(file, statement_file([signed]))
    except OSError as error:
        log.warning("Cannot write %s: %s. Copy the statement there from the store.", file, error.strerror)
        return None
    return str(file)
