"""`rollback`: give an alias back to its previous holder."""

from coldchain.config.settings import Config
from coldchain.workflows.lineage_steps import announce_move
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
    """
    move = Move(alias, current_user() if by is None else by, reason, operation=operation)
    services = Services(config)
    signer = services.signer
    result = roll_back(services.registry, name, move, signer)
    announce_move(services, result)
    return result
