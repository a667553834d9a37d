"""Adding to a target's refusal a cut that is known to export, because it has just been tried."""

import logging
import shlex
import tempfile
from collections.abc import Callable
from pathlib import Path

from coldchain.compiler.targets.cuts import Cut, CutMayHelp
from coldchain.config.job import Machine, Work
from coldchain_registry.errors import ColdchainError, Refused

log = logging.getLogger(__name__)

_WORDS = {"inputs": ("preprocessing", "after it", "--input"), "outputs": ("postprocessing", "before it", "--output")}


def with_working_cut(
    error: CutMayHelp, work: Work, machine: Machine, build: Callable[[Work, Machine], None]
) -> Refused:
    """`build` runs all the stages."""
    job = work.job()
    has_source = job.source_path.exists() or job.source_path != work.source  # only Airflow's freeze task fetches it
    for cut in error.cuts if has_source else ():
        log.info("Trying whether a cut would export")
        ((side, tensors),) = cut.items()
        if _exports(cut, error.target, work, machine, build):
            task, where, flag = _WORDS[side]
            flags = shlex.join(word for name, tensor in tensors.items() for word in (flag, f"{name}={tensor}"))
            return Refused(f"{error}\n  Or do that {task} yourself, and cut the graph {where} with {flags}")
    return Refused(str(error))


def _exports(cut: Cut, target: str, work: Work, machine: Machine, build: Callable[[Work, Machine], None]) -> bool:
    job = work.job()
    changes = {side: getattr(job.recipe, side) | tensors for side, tensors in cut.items()}
    recipe = job.recipe.model_copy(update=changes | {"targets": (target,), "precisions": (), "serve": None})
    with tempfile.TemporaryDirectory(prefix="coldchain-") as scratch:
        trial = Work(Path(scratch))
        trial.save_job(job.model_copy(update={"recipe": recipe}))
        try:
            build(trial, machine.model_copy(update={"failures": trial.folder / "failures"}))
        except ColdchainError as failure:
            log.info("That cut does not export: %s", str(failure).splitlines()[0])
            return False
    return True
