"""Running a benchmark's steps as processes of their own, and printing its tables."""

import sys
import tempfile
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

CACHE = Path(__file__).parents[1] / ".tools" / "benchmark-models"
MEMORY_COLUMNS = ("peak MB", "times the weights, beyond 1.5 GB")
_SHORTEST_PAUSE = 0.02
_PAUSE_PER_LOOK = 10  # looking at a large process takes long, and must leave it the processor


class Cost(NamedTuple):
    seconds: float
    peak_mb: float


def run_module(module: str, *arguments: object, check: bool = True) -> Cost:
    """Run `python -m module`, and return its wall time and the peak of its memory, with that of its children."""
    with tempfile.TemporaryFile("w+", errors="replace") as printed:
        start, peak, pause = time.perf_counter(), 0, _SHORTEST_PAUSE
        process = psutil.Popen([sys.executable, "-m", module, *map(str, arguments)], stdout=printed, stderr=printed)
        while not psutil.wait_procs([process], pause)[0]:
            looked = time.perf_counter()
            peak = max(peak, proportional_bytes(process))
            pause = max(_SHORTEST_PAUSE, _PAUSE_PER_LOOK * (time.perf_counter() - looked))
        if check and process.returncode:
            printed.seek(0)
            raise SystemExit(f"{module} {' '.join(map(str, arguments))} failed:\n{printed.read()[-3000:]}")
        return Cost(time.perf_counter() - start, peak / 1e6)


def proportional_bytes(root: psutil.Process) -> int:
    """The PSS of a process and its descendants: their resident pages, mapped files too, each page counted once."""
    total = 0
    with suppress(psutil.NoSuchProcess):
        for process in [root, *root.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                total += process.memory_full_info().pss
    return total


def memory_cells(cost: Cost, weight_mb: float) -> list[str]:
    return [f"{cost.peak_mb:,.0f}", f"{max(0, cost.peak_mb - 1500) / weight_mb:.1f}"]


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    lines = [f"| {' | '.join(row)} |" for row in [header, *rows]]
    print(lines[0], "|---" * len(header) + "|", *lines[1:], "", sep="\n", flush=True)
