"""Keeping the destinations in an alias's policy in step with the log. One that fails undoes nothing."""

import logging
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial

from coldchain.workflows.lineage_steps import announce_deployment, announcing_failure
from coldchain.workflows.services import Services
from coldchain_registry.deploy import deploying
from coldchain_registry.deploy.deploying import Wanted
from coldchain_registry.deploy.destination import Destination
from coldchain_registry.deploy.layouts import obstacle
from coldchain_registry.deploy.places import open_place
from coldchain_registry.deploy.records import DeployResult, read_ledger
from coldchain_registry.errors import ColdchainError, UsageError
from coldchain_registry.promotion.aliases import holder_record, open_log
from coldchain_registry.promotion.log import Log
from coldchain_registry.promotion.moves import Promotion
from coldchain_registry.publish.registry import Registry
from coldchain_registry.publish.stored_bundle import read_signed
from coldchain_registry.shortages import reporting_shortages

logger = logging.getLogger(__name__)


def write_to(
    services: Services, registry: Registry, name: str, destination: Destination, choose: Callable[[], Wanted], by: str
) -> DeployResult:
    """Deploy, and tell the lineage collector. An error names the model and the destination."""
    started = datetime.now(UTC)
    with announcing_failure(services, f"deploy.{name}"):
        try:
            with reporting_shortages():
                place = open_place(destination.to, name, services.settings.connections.s3)
                result = deploying.deploy(registry, place, destination, choose, by)
        except ColdchainError as error:
            raise type(error)(f"Cannot deploy {name} to {destination.to}: {error}") from error
    announce_deployment(services, result, started)
    return result


def holder_of(log: Log, alias: str) -> Wanted:
    """What holds an alias now."""
    log.refresh()
    if (entry := log.latest().get(alias)) is None:
        raise UsageError(f"Nothing holds {alias!r} of {log.name}.")
    return Wanted(holder_record(log.store, entry.holder), entry.holder.version, alias, entry.sequence)


def catch_up(services: Services, name: str, by: str, alias: str | None = None) -> list[DeployResult]:
    """Give each destination of an exported model, or of one alias, its holder. Failures are returned, not raised."""
    results, opened = [], None
    for held, destination in services.settings.destinations().get(name, []):
        if alias not in (None, held):
            continue
        try:
            if opened is None:
                opened = (registry := services.registry), open_log(registry, name)[1]
            registry, log = opened
            if log.holder(held):
                results.append(write_to(services, registry, name, destination, partial(holder_of, log, held), by))
        except ColdchainError as error:
            where = {"name": name, "to": destination.to, "layout": destination.layout}
            results.append(DeployResult(**where, outcome="failed", error=str(error), status=error.exit_status))
    return results


def delivered(services: Services, promotion: Promotion, by: str) -> Promotion:
    """The result of a promotion or a rollback, after its alias's destinations have been brought in step."""
    if promotion.outcome not in ("moved", "unchanged"):
        return promotion
    results = catch_up(services, promotion.name, by, promotion.alias)
    for result in results:
        if result.error:
            logger.warning("%s\n  The alias has moved. `coldchain reconcile` catches this place up.", result.error)
    return promotion.model_copy(update={"deployments": results})


def behind(services: Services, registry: Registry, log: Log, alias: str | None = None) -> list[str]:
    """The destinations that could have their alias's holder, and by the store's record do not. None is contacted."""
    found = []
    for held, destination in services.settings.destinations().get(log.name, []):
        if alias not in (None, held) or (holder := log.holder(held)) is None:
            continue
        ledger = read_ledger(registry.store, log.name, destination.to)
        last = ledger.read(ledger.highest)
        if (
            last
            and last.number in ledger.finished
            and (last.bundle, last.layout) == (holder.bundle, destination.layout)
        ):
            continue
        if not obstacle(read_signed(registry, holder_record(registry.store, holder)), destination.layout):
            found.append(f"deploy version {holder.version} of {log.name} to {destination.to}")
    return found
