"""Opening a job's source, with refusals that say which source they are about."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from coldchain.compiler.checks.probes.samples import sample_specs
from coldchain.compiler.sources.base import Source
from coldchain.compiler.sources.in_training import wrapper_in
from coldchain.compiler.sources.locate import Located
from coldchain.compiler.sources.open import open_source, outline_source
from coldchain.compiler.sources.pyfunc import Wrapper, loaded_wrapper
from coldchain.compiler.sources.pyfunc_outputs import Mismatch
from coldchain.compiler.sources.training_environment import training_python
from coldchain.compiler.sources.training_process import TrainingProcess
from coldchain.compiler.user_code import restoring_sys_path
from coldchain.config.job import Job
from coldchain.config.recipe import Recipe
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


@dataclass(frozen=True)
class Opened:
    source: Source
    wrapper: Wrapper | None
    """The wrapper, if that is the reference."""
    open_with: Callable[[Recipe], Source]
    """Opens the same network again, with other inputs and outputs."""
    environment: dict[str, str] | None
    """The versions in the training environment, if the source runs there."""


@contextmanager
def opened(job: Job, located: Located, network: Path) -> Iterator[Opened]:
    located.require_trust(job.recipe)
    with ExitStack() as stack:
        stack.enter_context(restoring_sys_path())
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="coldchain-")))
        training = stack.enter_context(training_process(job.recipe, located, network, scratch))
        wrapper = None
        if (logged := located.wrapper) and located.needs_predict:  # it loads first, since it may register layers
            wrapper = wrapper_in(training, logged) if training else stack.enter_context(loaded_wrapper(logged))
        specs = partial(sample_specs, job.recipe.samples, job.recipe.label)
        open_with = partial(open_source, located, network, scratch=scratch, sample_specs=specs, training=training)
        yield Opened(open_with(job.recipe), wrapper, open_with, training.versions if training else None)


@contextmanager
def training_process(
    recipe: Recipe, located: Located, network: Path, scratch: Path
) -> Iterator[TrainingProcess | None]:
    """A process in the environment that `source_env` names, if it names one."""
    if not recipe.source_env:
        yield None
        return
    keras_2 = outline_source(located, network, recipe, scratch).format.startswith("Keras 2")
    python = training_python(recipe, located.wrapper or located.logged(network))
    with closing(TrainingProcess(python, scratch, keras_2)) as process:
        yield process
