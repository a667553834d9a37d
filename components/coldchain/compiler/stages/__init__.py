"""The three stages that run TensorFlow. Each reads and writes a work folder, and needs no service."""

import importlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from coldchain.compiler.targets import require_usable
from coldchain.compiler.targets.worker import shared_worker
from coldchain.config.job import Machine, Work
from coldchain.config.requirements import reporting_missing_frameworks

BUILD_STAGES = ("freeze", "convert", "check")


@reporting_missing_frameworks()
def run_stages(folder: str, stages: Sequence[str], machine: dict[str, Any]) -> None:
    """Run some of `BUILD_STAGES` in this process. The arguments are plain JSON, so that a child can be given them."""
    require_usable(Work(Path(folder)).job().recipe)
    with shared_worker():
        for stage in stages:
            getattr(importlib.import_module(f"{__name__}.{stage}"), stage)(Work(Path(folder)), Machine(**machine))
