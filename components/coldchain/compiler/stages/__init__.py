"""The three stages that run TensorFlow. Each reads and writes a work folder, and needs no service."""

import importlib
from collections.abc import Sequence

from coldchain.compiler.targets.worker import shared_worker
from coldchain.config.job import Machine, Work
from coldchain.config.requirements import require_usable


def run_stages(work: Work, stages: Sequence[str], machine: Machine) -> None:
    require_usable(work.job().recipe)
    with shared_worker():
        for stage in stages:
            getattr(importlib.import_module(f"{__name__}.{stage}"), stage)(work, machine)
