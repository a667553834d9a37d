"""Jobs for the commands that take a SOURCE and publish nothing."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from coldchain import builder
from coldchain.config.job import Job, Work
from coldchain.config.recipe import Recipe
from coldchain.config.settings import Settings
from coldchain.workflows.services import Services
from coldchain_registry.errors import Refused
from coldchain_registry.mlflow.model_uri import ModelUri, SourceUri, is_in_mlflow, parse_source


def recipe_for(settings: Settings, uri: SourceUri | None, name: str | None, override: Recipe | None) -> Recipe:
    """The recipe of `name` if the settings have one, and else that of the registered model."""
    if name is not None and name in settings.models:
        return settings.recipe(name, override)
    return settings.recipe(uri.name if isinstance(uri, ModelUri) else None, override)


@contextmanager
def local_work(
    source: str | Path, override: Recipe | None, services: Services, name: str | None = None
) -> Iterator[Work]:
    """A work folder whose job is to build `source`: a path, a Hub URL or one of MLflow's URIs.

    Within this, all calls to a builder that is not this process go to one child.
    """
    text = str(source)
    uri = parse_source(text) if is_in_mlflow(text) else None
    shown = text.partition("?")[0]  # a query may hold a token
    recipe = recipe_for(services.settings, uri, name, override)
    recipe = recipe.with_files({role: path.resolve() for role, path in recipe.files().items()})
    record = recipe.record()
    machine = services.settings.machine()
    with tempfile.TemporaryDirectory(prefix="coldchain-") as folder, builder.shared_child(machine):
        work = Work(Path(folder))
        try:
            if uri:
                _download(services, uri, work.source)
            location = str(work.source) if uri else text
            info, path = builder.call(machine, builder.describe_source, location, work.source, what=f"Reading {shown}")
            info = info.model_copy(update={"uri": text}) if uri else info
        except Refused as error:
            raise error if uri else Refused(f"Cannot use {shown}: {error}") from error
        work.save_job(Job(source=info, source_path=path, recipe=recipe, recipe_record=record))
        yield work


def _download(services: Services, uri: SourceUri, folder: Path) -> None:
    tracking = services.tracking
    from coldchain_registry.mlflow.sources import find_source  # MLflow takes seconds to import

    tracking.download(find_source(tracking, uri), folder)
