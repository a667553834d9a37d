"""Jobs for the commands that take a SOURCE and publish nothing."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from coldchain import builder
from coldchain.config.job import Job, Work
from coldchain.config.recipe import Recipe
from coldchain.workflows.services import Services
from coldchain_registry.errors import Refused
from coldchain_registry.mlflow.model_uri import ModelUri


@contextmanager
def local_work(source: str | Path, override: Recipe | None, services: Services) -> Iterator[Work]:
    """A work folder whose job is to build `source`: a path, a Hub URL or a `models:/` URI.

    Within this, all calls to a builder that is not this process go to one child.
    """
    text = str(source)
    uri = ModelUri.parse(text) if text.startswith("models:") else None
    shown = text.partition("?")[0]  # a query may hold a token
    recipe = services.settings.recipe(uri.name if uri else None, override)
    recipe = recipe.with_files({role: path.resolve() for role, path in recipe.files().items()})
    record = recipe.record()
    machine = services.settings.machine()
    with tempfile.TemporaryDirectory(prefix="coldchain-") as folder, builder.shared_child(machine):
        work = Work(Path(folder))
        try:
            if uri:
                services.tracking.download(services.tracking.resolve(uri), work.source)
            location = str(work.source) if uri else text
            info, path = builder.call(machine, builder.describe_source, location, work.source, what=f"Reading {shown}")
            info = info.model_copy(update={"uri": text}) if uri else info
        except Refused as error:
            raise error if uri else Refused(f"Cannot use {shown}: {error}") from error
        work.save_job(Job(source=info, source_path=path, recipe=recipe, recipe_record=record))
        yield work
