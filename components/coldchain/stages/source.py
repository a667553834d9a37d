"""Opening a job's source, with refusals that say which source they are about."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from coldchain.checks.samples import sample_specs
from coldchain.job import Job
from coldchain.sources.base import Source
from coldchain.sources.open import open_source
from coldchain_registry.errors import Refused


@contextmanager
def opened(job: Job, verb: str = "freeze") -> Iterator[Source]:
    """Below this, a `Refused` is worded as a clause: "it keeps state between calls"."""
    with tempfile.TemporaryDirectory(prefix="coldchain-") as scratch:
        try:
            yield open_source(job.source_path, job.recipe, Path(scratch), partial(sample_specs, job.recipe.samples))
        except Refused as error:
            raise Refused(f"Cannot {verb} {job.source.uri}: {error}") from error
