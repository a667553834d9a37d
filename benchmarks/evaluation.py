"""The time and memory of `coldchain evaluate` on two models, as the labelled CSV file grows.

Run it as `python -m benchmarks.evaluation`. The models are linear and in ONNX, so the cost is the evaluation's own.
"""

import os
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np

from benchmarks.processes import print_table, run_module
from coldchain.builder.evaluation import measure
from coldchain.config.evaluation import EvaluationJob, Subject
from coldchain.config.job import Machine
from coldchain_registry.promotion.evaluation.options import EvaluationOptions

SHAPES = ((10_000, 25), (1_000_000, 25))
_ROWS_AT_ONCE = 10_000


def write_data(rows: int, width: int) -> None:
    random = np.random.default_rng(0)
    with Path("data.csv").open("w") as file:
        print(*(f"x_{number}" for number in range(width)), "region", "y", sep=",", file=file)
        for _ in range(rows // _ROWS_AT_ONCE):
            x = random.normal(size=(_ROWS_AT_ONCE, width))
            others = [random.integers(4, size=len(x)), x.sum(1) + random.normal(size=len(x)) > 0]
            np.savetxt(file, np.column_stack([x, *others]), ["%.4f"] * width + ["%d"] * 2, ",")


def evaluate_here() -> None:
    """What the builder's child does, in a process whose peak can be read."""
    new, old = (Subject(uri=name, folder=Path(name), digest=None, variant="onnx") for name in ("new", "old"))
    options = EvaluationOptions(data="data.csv", label="y", slices=("region",))
    job = EvaluationJob(options=options, data=Path("data.csv"), data_digest="", metrics={}, candidate=new, baseline=old)
    accuracy = measure(job, Machine()).evaluation.overall.metrics["accuracy"]
    assert accuracy.interval and accuracy.interval[1] < 0


def _processor_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


def main() -> None:
    from tests.evaluation.linear import folder

    table = []
    for rows, width in SHAPES:
        with tempfile.TemporaryDirectory() as scratch:
            with chdir(scratch):
                write_data(rows, width)
                folder("old", np.ones((width, 1)))
                folder("new", np.linspace(0, 2, width)[:, None])
            before = _processor_seconds()
            cost, size = run_module("benchmarks.evaluation", scratch), Path(scratch, "data.csv").stat().st_size
        table.append(
            [
                f"{rows:,}",
                str(width),
                f"{size / 2**20:.0f} MiB",
                f"{_processor_seconds() - before:.0f} s",
                f"{cost.peak_mb * 1e6 / 2**20:.0f} MiB",
            ]
        )
    print_table(["rows", "features", "file", "processor time", "peak memory"], table)


if __name__ == "__main__":
    if sys.argv[1:]:
        with chdir(sys.argv[1]):
            evaluate_here()
    else:
        main()
