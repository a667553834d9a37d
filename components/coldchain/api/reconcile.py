"""`reconcile`: one pass of what the registry-triggered DAG does."""

import logging

from coldchain.config.settings import Config
from coldchain.isolation import ChildRaised
from coldchain.workflows import pipeline
from coldchain.workflows.reconcile import Failure, Reconciler
from coldchain.workflows.services import Services, current_user
from coldchain_registry.bundle import Record
from coldchain_registry.deploy.records import DeployResult
from coldchain_registry.errors import CheckFailed, UsageError
from coldchain_registry.publish.publishing import Export
from coldchain_registry.reconcile.following import StepResult
from coldchain_registry.reconcile.planning import Waiting
from coldchain_registry.reconcile.status_tags import Attempt

log = logging.getLogger(__name__)


class Reconciliation(Record):
    watched: list[str]
    exports: list[Export]
    promotions: list[StepResult]
    deployments: list[DeployResult] = []
    repairs: list[str]
    failures: list[Failure]
    """What went wrong in this pass."""
    waiting: list[Waiting]
    """What an earlier pass found refused, rejected, failing or in need of approval, and this one left alone."""

    @property
    def status(self) -> int:
        """The command's exit status: the highest of its failures', a failed gate among them."""
        gates = [CheckFailed.exit_status for result in self.promotions if result.state == "refused"]
        return max([0, *gates, *(failure.status for failure in self.failures)])


def reconcile(*, retry: bool = False, backfill: int | None = None, config: Config = None) -> Reconciliation:
    """Export what the recipes watch, follow source aliases, and set MLflow's aliases and destinations from the log.

    `retry` tries again what was refused or rejected. `backfill` replaces each policy's number of old versions to
    export. One model's failure does not stop the others: it is listed in the result, and not raised.
    """
    if backfill is not None and backfill < 0:
        raise UsageError("backfill is a number of versions, and cannot be negative.")
    services = Services(config)
    reconciler = Reconciler(services, retry, backfill)
    if reconciler.models:  # repairing MLflow signs nothing
        _ = services.signer  # a missing or untrusted key should show before the work, not after it
    log.info("Reading the registry")
    repairs = reconciler.repair()
    reconciler.begin_watches()
    exports = []
    for version in reconciler.unexported():
        attempt = Attempt.at(version, services.settings.watch(version.name).build_text)
        try:
            with reconciler.isolating(str(attempt.uri)), attempt.recording_failure(lambda: services.tracking):
                exports.append(pipeline.run(services, attempt))
        except ChildRaised as bug:  # a bug that one model triggers need not stop the others
            reconciler.failures.append(Failure(subject=str(attempt.uri), error=str(bug), status=1))
    by = f"reconcile, run by {current_user()}"
    promotions = [result for name in reconciler.models for result in reconciler.follow(name, by)]
    deployments = reconciler.deploy(by)
    reconciler.retry = False
    reported = {failure.subject for failure in reconciler.failures} | {result.subject for result in promotions}
    waiting = [item for plan in reconciler.plans().values() for item in plan.waiting if item.subject not in reported]
    return Reconciliation(
        watched=reconciler.models,
        exports=exports,
        promotions=promotions,
        deployments=deployments,
        repairs=repairs,
        failures=reconciler.failures,
        waiting=waiting,
    )
