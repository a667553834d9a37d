"""`promote`: give an export an alias, if it passes the gates."""

import logging
from collections.abc import Mapping
from contextlib import nullcontext

from coldchain.config.settings import Config, Settings
from coldchain.workflows.deploy import delivered
from coldchain.workflows.evaluate import evaluator
from coldchain.workflows.lineage_steps import announce_move, announcing_failure
from coldchain.workflows.services import Services, current_user
from coldchain_registry.errors import UsageError, suggestion
from coldchain_registry.mlflow.model_uri import EXPORT_SUFFIX, ModelUri
from coldchain_registry.promotion import promote as promoting
from coldchain_registry.promotion.moves import Move, Promotion
from coldchain_registry.promotion.policy import AliasPolicy
from coldchain_registry.promotion.promote import GatesFailed

log = logging.getLogger(__name__)


def promote(
    name: str,
    version: int,
    alias: str,
    *,
    reason: str = "",
    waive: Mapping[str, str] | None = None,
    approved_by: str | None = None,
    by: str | None = None,
    dry_run: bool = False,
    operation: str | None = None,
    config: Config = None,
) -> Promotion:
    """Verify version `version` of the exported model `name`, run the gates of `alias`, log the move, then make it.

    `waive` maps gates to the reasons for passing over them. `by` is who the log names; by default, the user.
    `operation` is an id that is the same on every try, so that a late retry cannot repeat the move.
    Raises `CheckFailed`, whose `promotion` has every verdict, if a gate fails. A dry run returns them instead.
    The holder is then written to the alias's destinations. One that fails is in `deployments`, and is not raised.
    """
    if version is None:  # as a URI it would mean the newest
        raise UsageError(f"Say which version of {name} to promote.")
    move = Move(alias, current_user() if by is None else by, reason, approved_by, waive or {}, operation)
    services = Services(config)
    policy = _gates(services.settings, name, alias)
    with nullcontext() if dry_run else announcing_failure(services, f"promote.{name}.{alias}"):
        signer = None if dry_run else services.signer
        candidate = services.tracking.resolve(ModelUri(name, version))
        log.info("Verifying %s and running the gates", candidate.uri)
        result = promoting.promote(services.registry, candidate, move, policy, signer, evaluator(services))
        if result.outcome == "refused" and not dry_run:
            raise GatesFailed(result)
    announce_move(services, result)
    return result if dry_run else delivered(services, result, move.by)


def _gates(settings: Settings, name: str, alias: str) -> AliasPolicy:
    """The gates of `alias`. Warns or raises if they seem to be under a wrong name, where they would guard nothing."""
    source = name.removesuffix(EXPORT_SUFFIX)
    policy = settings.watch(source).policy
    if alias not in policy.aliases:
        if source != name and alias in settings.watch(name).policy.aliases:
            raise UsageError(f"The gates of {name} belong to its source. Move them to [models.{source}.policy].")
        tables = [f"{model}@{other}" for model, recipe in settings.models.items() for other in recipe.policy.aliases]
        if tables and all(gates.requires_alias != alias for gates in policy.aliases.values()):
            wanted = f"{source}@{alias}"
            log.warning(
                "No recipe has gates for %s, so only the default ones run.%s", wanted, suggestion(wanted, tables, 1)
            )
    return policy.gates(alias)
