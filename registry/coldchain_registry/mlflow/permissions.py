"""Trying what this user may do on an MLflow server that has logins. Nothing is changed."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass

from coldchain_registry.errors import PermissionDenied
from coldchain_registry.mlflow.export_runs import EXPORT_EXPERIMENT
from coldchain_registry.mlflow.model_uri import EXPORT_SUFFIX
from coldchain_registry.mlflow.tracking import Tracking

MAX_MODELS = 50


@dataclass(frozen=True)
class Lack:
    detail: str
    blocks: bool
    """Whether a model that has a recipe cannot be exported or promoted. Otherwise there is a way round it."""


def lacking_permissions(tracking: Tracking, recipes: Collection[str], listed: Collection[str]) -> Iterator[Lack]:
    """What is lacking for the models that have `recipes`, or with none for the first of those that are `listed`."""
    if not tracking.registry_uri.startswith(("http://", "https://")):
        return
    for name in recipes or sorted({name.removesuffix(EXPORT_SUFFIX) for name in listed})[:MAX_MODELS]:
        exported = name + EXPORT_SUFFIX
        if recipes and tracking.model(name).hidden:
            yield Lack(f"READ on {name}, if that model exists: it cannot be exported.", blocks=True)
        elif name in listed and not tracking.may_edit(name):
            yield Lack(f"EDIT on {name}: what became of its versions is noted on {exported} instead.", blocks=False)
        if exported in listed and not tracking.may_edit(exported):
            yield Lack(f"EDIT on {exported}: nothing can be registered or promoted there.", blocks=bool(recipes))
    if not _may_log(tracking):
        yield Lack(f"EDIT on the experiment {EXPORT_EXPERIMENT}: runs go to one of this user's own.", blocks=False)


def _may_log(tracking: Tracking) -> bool:
    """Tried by giving the experiment the name that it has."""
    with suppress(PermissionDenied), tracking.translated():
        experiment = tracking.client.get_experiment_by_name(EXPORT_EXPERIMENT)
        if experiment and experiment.lifecycle_stage == "active":
            tracking.client.rename_experiment(experiment.experiment_id, EXPORT_EXPERIMENT)
        return True
    return False
