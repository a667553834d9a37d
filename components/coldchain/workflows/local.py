"""Jobs for the commands that take a SOURCE and run in the calling process."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from coldchain import builder
from coldchain.config.job import Job, Work
from coldchain.config.recipe import Recipe
from coldchain.workflows.services import Services
from coldchain_registry.errors import Refused, UsageError
from coldchain_registry.mlflow.model_uri import ModelUri


@contextmanager
def local_work(source: str | Path, override: Recipe | None, services: Services) -> Iterator[Work]:
    """A work folder whose job is to build `source`: a path, a Hub URL or a `models:/` URI."""
    text = str(source)
    uri = ModelUri.parse(text) if text.startswith("models:") else None
    recipe = services.settings.recipe(uri.name if uri else None, override)
    recipe = recipe.with_files({role: path.resolve() for role, path in recipe.files().items()})
    record = recipe.record()
    with tempfile.TemporaryDirectory(prefix="coldchain-") as folder:
        work = Work(Path(folder))
        try:
            if uri:
                services.tracking.download(services.tracking.resolve(uri), work.source)
            info, path = builder.describe_source(str(work.source) if uri else text, work.source)
            info = info.model_copy(update={"uri": text}) if uri else info
        except OSError as error:
            raise UsageError(f"Cannot read {error.filename}: {error.strerror}.") from error
        except Refused as error:
            raise error if uri else Refused(f"Cannot use {text.partition('?')[0]}: {error}") from error
        work.save_job(Job(source=info, source_path=path, recipe=recipe, recipe_record=record))
        yield work
