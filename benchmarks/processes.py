"""Running a benchmark's steps as processes of their own, and printing its tables."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

CACHE = Path(__file__).parents[1] / ".tools" / "benchmark-models"

# A child starts with its parent's peak memory on its record, so a small process stands between the two.
_MEASURE = """
import pathlib, resource, subprocess, sys
status = subprocess.call(sys.argv[2:])
pathlib.Path(sys.argv[1]).write_text(str(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss))
sys.exit(status)
"""


class Cost(NamedTuple):
    seconds: float
    peak_mb: float


def run_module(module: str, *arguments: object, check: bool = True) -> Cost:
    """Run `python -m module`, and return its wall time and the peak resident memory of its largest process."""
    with tempfile.NamedTemporaryFile("r") as peak:
        command = [sys.executable, "-c", _MEASURE, peak.name, sys.executable, "-m", module, *map(str, arguments)]
        start = time.perf_counter()
        done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace")
        if check and done.returncode:
            raise SystemExit(f"{module} {' '.join(map(str, arguments))} failed:\n{done.stdout[-3000:]}")
        return Cost(time.perf_counter() - start, int(peak.read()) / 1024)


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    lines = [f"| {' | '.join(row)} |" for row in [header, *rows]]
    print(lines[0], "|---" * len(header) + "|", *lines[1:], "", sep="\n", flush=True)
