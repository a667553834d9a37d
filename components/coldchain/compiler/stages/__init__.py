"""The three stages that run TensorFlow. Each reads and writes a work folder, and needs no service."""

import importlib
from collections.abc import Sequence
from functools import partial

from coldchain.compiler.stages.advice import with_working_cut
from coldchain.compiler.targets.cuts import CutMayHelp
from coldchain.compiler.targets.worker import shared_worker
from coldchain.config.job import Machine, Work
from coldchain.config.requirements import require_usable


def run_stages(work: Work, stages: Sequence[str], machine: Machine) -> None:
    require_usable(work.job().recipe)
    with shared_worker():
        try:
            _run(stages, work, machine)
        except CutMayHelp as error:
            raise with_working_cut(error, work, machine, partial(_run, ("freeze", "convert", "check"))) from error


def _run(stages: Sequence[str], work: Work, machine: Machine) -> None:
    for stage in stages:
        getattr(importlib.import_module(f"{__name__}.{stage}"), stage)(work, machine)
