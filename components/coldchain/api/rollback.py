"""`rollback`: give an alias back to its previous holder."""

from coldchain.config.settings import Config
from coldchain.workflows.deploy import behind, delivered
from coldchain.workflows.lineage_steps import announce_move, announcing_failure
from coldchain.workflows.services import Services, current_user
from coldchain_registry.promotion.moves import Move, Promotion
from coldchain_registry.promotion.rollback import roll_back


def rollback(
    name: str,
    alias: str,
    *,
    reason: str = "",
    by: str | None = None,
    operation: str | None = None,
    config: Config = None,
) -> Promotion:
    """Return `alias` of the exported model `name` to the holder before this one. A second call goes further back.

    That holder's signature and files are verified, and no other gate runs. `by` and `operation` are as for `promote`.
    If the last rollback has yet to reach MLflow or a destination, a call without `operation` only finishes it.
    """
    move = Move(alias, current_user() if by is None else by, reason, operation=operation)
    services = Services(config)
    with announcing_failure(services, f"rollback.{name}.{alias}"):
        signer, registry = services.signer, services.registry
        result = roll_back(registry, name, move, signer, lambda log: bool(behind(services, registry, log, alias)))
    announce_move(services, result)
    return delivered(services, result, move.by)
