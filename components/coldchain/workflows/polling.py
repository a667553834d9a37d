"""What the registry trigger's child process runs. This imports no Airflow, and little else until it is called."""

import logging
from typing import Any

from coldchain.config.connections import Connections
from coldchain_registry.errors import UsageError

log = logging.getLogger(__name__)


def pending_work(config: str | None, connections: dict[str, Any] | None = None) -> list[str]:
    """What a reconciling pass would do now. It writes nothing."""
    from coldchain.workflows.reconcile import Reconciler
    from coldchain.workflows.services import shared_services

    reconciler = Reconciler(shared_services(config, Connections(**connections or {})))
    if not reconciler.models and not reconciler.services.settings.destinations():
        raise UsageError("No recipe watches a model or follows an alias. Name the recipes' file in COLDCHAIN_CONFIG.")
    plans, undeployed = reconciler.plans(), reconciler.undeployed()
    for failure in reconciler.failures:
        log.warning("Cannot plan for %s: %s", failure.subject, failure.error)
    return [item for plan in plans.values() for item in plan.pending] + undeployed
