"""How much memory an export needs, and how much this machine or container has."""

import ctypes
import gc
import logging
import os
from contextlib import suppress
from pathlib import Path

from coldchain.compiler.graph.weights import MOST_INLINE_BYTES
from coldchain.config.recipe import Recipe
from coldchain_registry.errors import OutOfResources

log = logging.getLogger(__name__)

CGROUPS, OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
LARGEST_LEADER_BYTES = 1 << 30
"""With `auto`, a variant of up to this size is loaded beside each rival, to be timed in turns with it."""
# Bytes, and multiples of the weights. docs/benchmarks.md has runs for the second and third.
_LEAST = 500e6, 1.5
_FREEZING = 1000e6, 2.5
_CONVERTING = 1300e6, 3
_QUANTIZING = 1800e6, 14


class TooLittleMemory(OutOfResources):
    def __init__(self, message: str, weight_bytes: int = 0) -> None:
        super().__init__(message)
        self.weight_bytes = weight_bytes


def expected_memory(weight_bytes: int, recipe: Recipe) -> int:
    """The peak of all processes together, leaving aside what the model takes to run on the samples."""
    base, times = _QUANTIZING if recipe.precisions else _CONVERTING if recipe.wanted_targets() else _FREEZING
    beside = 2 * min(weight_bytes, LARGEST_LEADER_BYTES) if recipe.tunes() and not recipe.precisions else 0
    return round(base + times * weight_bytes + beside)


def require_memory(weight_bytes: int, recipe: Recipe) -> None:
    """Raise `TooLittleMemory` for a model that cannot fit, and warn of one that may not."""
    limit, holder = memory_limit()
    if (expected := expected_memory(weight_bytes, recipe)) <= limit:
        return
    need = (
        f"The model has {weight_bytes / 1e9:.1f} GB of weights, so exporting it takes about {expected / 1e9:.1f} GB "
        f"of memory, and {holder} has {limit / 1e9:.1f} GB."
    )
    if _LEAST[0] + _LEAST[1] * weight_bytes > limit:
        raise TooLittleMemory(f"{need} Give the worker more.", weight_bytes)
    log.warning("%s It may be killed.", need)


def give_back_memory(weight_bytes: int) -> None:
    """After a heavy model: a Keras model is full of cycles, and glibc keeps freed memory until it is told not to."""
    if weight_bytes > MOST_INLINE_BYTES:
        gc.collect()
        if hasattr(library := ctypes.CDLL(None), "malloc_trim"):
            library.malloc_trim(0)


def memory_limit() -> tuple[int, str]:
    """The lowest limit on this process, in bytes, and whose it is."""
    limits = [(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), "this machine")]
    for file in _limit_files():
        with suppress(OSError, ValueError):  # where there is no limit, the file is absent or says "max"
            limits.append((int(file.read_bytes()), "this container"))
    return min(limits)


def _limit_files() -> list[Path]:
    """Those of our control groups and of their parents, in both versions of Linux's interface."""
    files = []
    for line in OWN_CGROUPS.read_text(encoding="utf-8").splitlines() if OWN_CGROUPS.exists() else ():
        _, controllers, path = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            group, name = Path(path.lstrip("/")), "memory.limit_in_bytes" if controllers else "memory.max"
            files += [CGROUPS / controllers / folder / name for folder in (group, *group.parents)]
    return files
