"""Opening a job's source, with refusals that say which source they are about."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from coldchain.compiler.checks.probes.samples import sample_specs
from coldchain.compiler.sources.base import Source
from coldchain.compiler.sources.locate import Located
from coldchain.compiler.sources.open import open_source
from coldchain.compiler.sources.pyfunc import loaded_wrapper
from coldchain.compiler.sources.pyfunc_outputs import Mismatch
from coldchain.compiler.user_code import restoring_sys_path
from coldchain.config.job import Job
from coldchain_registry.errors import CheckFailed, Refused


@contextmanager
def refusing(job: Job, verb: str) -> Iterator[None]:
    """Name the source in each `Refused` from inside, which is worded as a clause: "it keeps state between calls"."""
    try:
        yield
    except Refused as error:
        raise Refused(f"Cannot {verb} {job.source.uri}: {error}") from error
    except Mismatch as error:
        raise CheckFailed(str(error)) from error


@contextmanager
def opened(job: Job, located: Located, network: Path) -> Iterator[tuple[Source, Any]]:
    """Yield the network, and the wrapper if that is the reference. The wrapper loads first: it may register layers."""
    located.require_trust(job.recipe)
    wrapper = loaded_wrapper(located.wrapper) if located.wrapper and located.needs_predict else nullcontext()
    with restoring_sys_path(), wrapper as pyfunc, tempfile.TemporaryDirectory(prefix="coldchain-") as scratch:
        specs = partial(sample_specs, job.recipe.samples)
        yield open_source(located, network, job.recipe, Path(scratch), specs), pyfunc
