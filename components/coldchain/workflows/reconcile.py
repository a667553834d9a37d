"""The parts of one reconciling pass. `coldchain reconcile` runs them in turn, and Airflow as tasks.

Each part reads the registry afresh and can be repeated, and what goes wrong with one model is kept from the others.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, zip_longest

from coldchain.workflows.deploy import behind, catch_up
from coldchain.workflows.evaluate import evaluator
from coldchain.workflows.lineage_steps import announce_move
from coldchain.workflows.services import Services
from coldchain_registry.bundle import Record
from coldchain_registry.deploy.records import DeployResult
from coldchain_registry.errors import ColdchainError, Unavailable, is_outage
from coldchain_registry.mlflow.entities import Version
from coldchain_registry.mlflow.model_uri import EXPORT_SUFFIX
from coldchain_registry.promotion.aliases import open_log
from coldchain_registry.promotion.log import logged_names
from coldchain_registry.reconcile import planning
from coldchain_registry.reconcile.following import StepResult, repair, take_step
from coldchain_registry.reconcile.planning import Plan, Step
from coldchain_registry.shortages import reporting_shortages

log = logging.getLogger(__name__)


class Failure(Record):
    subject: str
    error: str
    status: int
    """The exit status that this failure alone would give."""


@dataclass
class Reconciler:
    services: Services
    retry: bool = False
    backfill: int | None = None
    failures: list[Failure] = field(default_factory=list)

    @property
    def models(self) -> list[str]:
        """The source models whose recipes watch or follow."""
        recipes = self.services.settings.models
        return [name for name, recipe in recipes.items() if recipe.policy.watch or recipe.policy.followers()]

    def plan(self, name: str) -> Plan:
        watch = self.services.settings.watch(name)
        if self.backfill is not None:
            watch = replace(watch, policy=watch.policy.model_copy(update={"backfill": self.backfill}))
        return planning.plan(self.services.registry, name, watch, retry=self.retry)

    def plans(self) -> dict[str, Plan]:
        """A plan for each model that can have one."""
        _ = self.services.registry  # wrong settings are no fault of one model
        plans = {}
        for name in self.models:
            with self.isolating(name):
                plans[name] = self.plan(name)
        return plans

    def begin_watches(self) -> None:
        for name in self.models:
            if self.services.settings.watch(name).policy.watch:
                with self.isolating(name):
                    planning.begin_watch(self.services.registry, name)

    def unexported(self) -> list[Version]:
        """The pending exports. Models take turns, so that a bounded run starves none."""
        turns = zip_longest(*(plan.exports for plan in self.plans().values()))
        return [version for version in chain(*turns) if version]

    def repair(self) -> list[str]:
        """Set the aliases of every exported model from its log. Returns what changed."""
        registry, changes = self.services.registry, []
        names = {name for name in registry.tracking.names() if name.endswith(EXPORT_SUFFIX)}
        for name in sorted(names | logged_names(registry.store)):
            with self.isolating(name):
                changes += repair(registry, name)
        return changes

    def follow(self, name: str, by: str) -> list[StepResult]:
        """Take each alias of one model as far as it goes. One may open the way for the next, so plan each anew."""
        results = []
        with self.isolating(name):
            for alias, _ in self.services.settings.watch(name).policy.followers():
                for step in self.plan(name).steps:
                    if step.alias == alias:
                        results.append(self.take(step, by))
        return results

    def take(self, step: Step, by: str, approved_by: str | None = None) -> StepResult:
        services = self.services
        policy = services.settings.watch(step.model).policy.gates(step.alias)
        result = take_step(
            services.registry,
            step,
            policy,
            lambda: services.signer,
            by,
            approved_by,
            partial(announce_move, services),
            evaluator(services),
        )
        log.info("%s", result.detail)
        return result

    def deploy(self, by: str, model: str | None = None, alias: str | None = None) -> list[DeployResult]:
        """Bring every destination in step with the log, or those of one source model's alias. Returns what changed."""
        names = [model + EXPORT_SUFFIX] if model else self.services.settings.destinations()
        results = [result for name in names for result in catch_up(self.services, name, by, alias)]
        for result in results:
            if result.error:
                subject = f"{result.to}/{result.name}"
                self.failures.append(Failure(subject=subject, error=result.error, status=result.status))
        return [result for result in results if result.outcome == "deployed"]

    def undeployed(self) -> list[str]:
        """The pending deployments, by the store's record."""
        pending = []
        for name in self.services.settings.destinations():
            with self.isolating(name):
                registry = self.services.registry
                pending += behind(self.services, registry, open_log(registry, name)[1])
        return pending

    @contextmanager
    def isolating(self, subject: str) -> Iterator[None]:
        """Keep one model's failure and go on, unless a service is down for all of them."""
        try:
            with reporting_shortages():
                yield
        except ColdchainError as error:
            if is_outage(error):
                self._require_services(error)
            failure = Failure(subject=subject, error=str(error), status=error.exit_status)
            self.failures += [] if any(failure.error == other.error for other in self.failures) else [failure]

    def _require_services(self, outage: ColdchainError) -> None:
        """Raise `outage` if MLflow or the store is down, and not just one model's artifact store."""
        try:
            self.services.tracking.require_reachable()
            self.services.store.require_reachable()
        except Unavailable:
            raise outage from None
