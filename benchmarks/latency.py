"""Latency of our variants beside the stock tools', at batch 1 on one thread.

Run it as `python -m benchmarks.latency [CORPUS] [--only MODEL]... [--reuse]`. It prints tables and redraws the chart.
"""

import argparse
import contextlib
import gc
import random
import shutil
import statistics
import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import tensorflow as tf

from benchmarks.chart import draw
from benchmarks.models import MODELS, inputs_for, model_file
from benchmarks.processes import CACHE, print_table, run_module
from benchmarks.runtimes import Call, caller
from benchmarks.stock import load_function
from coldchain_registry.bundle import Manifest

ROUNDS = 75
SLICE_SECONDS = 0.02
COPIES = 15
CACHED_BYTES = 2 << 20
"""A smaller model's speed depends on where in the cache its weights fall, so the rounds go through several copies."""
LARGEST_ERROR = 1e-3
"""Of the output's scale. A stock file that is further off than this counts as failed."""
BASELINE = "stock frozen"
CONTROL = "itself"
"""The chosen variant, loaded a second time. How far it is from the first shows the noise."""
TARGETS = {"onnx": ".onnx", "litert": ".tflite", "openvino": ".xml"}
COLUMNS = ["tf.function", "optimize_for_inference", *(f"stock {name}" for name in TARGETS), "graphdef", *TARGETS]


@dataclass(frozen=True)
class Result:
    seconds: dict[str, list[float]]
    """For each round."""
    fastest: str
    """The variant that the export itself chose, in a measurement of its own."""
    nodes: tuple[int, int]

    def speed_up(self, name: str, over: str = BASELINE) -> float:
        return speed_up(self.seconds, name, over)

    @property
    def best_stock(self) -> str:
        return max((name for name in self.seconds if name.startswith("stock")), key=self.speed_up)


def speed_up(seconds: dict[str, list[float]], name: str, over: str) -> float:
    """A shared machine's speed drifts, so only times from one round are divided."""
    return float(np.median(np.divide(seconds[over], seconds[name])))


def measure(name: str, source: Path, reuse: bool) -> Result:
    model, function = load_function(source)
    bundle, stock = CACHE / name / "bundle", CACHE / name / "stock"
    if not (reuse and stock.exists()):
        shutil.rmtree(stock, ignore_errors=True)
        stock.mkdir(parents=True)
        run_module("benchmarks.stock", source, stock, check=False)
    if not (reuse and bundle.exists()):
        run_module("coldchain", "freeze", source, "-o", bundle, "--target", "auto")

    feed, manifest = {"x": inputs_for(model, 1, seed=1)}, Manifest.read(bundle)
    tensor = tf.constant(feed["x"])
    expected = function(tensor).numpy()
    copies = range(COPIES if manifest.variants["graphdef"].size_bytes < CACHED_BYTES else 1)
    calls: dict[str, list[Call]] = {"tf.function": [lambda: function(tensor).numpy()]}
    for key, item in manifest.variants.items():
        if key != "tfjs":
            calls[key] = [caller(bundle / item.file, feed) for _ in copies]
    calls[CONTROL] = [caller(bundle / manifest.variants[manifest.fastest].file, feed) for _ in copies]
    peers = {BASELINE: stock / "frozen.pb", "optimize_for_inference": stock / "optimized.pb"}
    peers |= {f"stock {key}/{file.stem}": file for key, end in TARGETS.items() for file in stock.glob(f"*{end}")}
    for key, file in peers.items():
        with contextlib.suppress(Exception):  # a stock file that does not load or run has failed
            loaded = [caller(file, feed) for _ in copies]
            if np.abs(loaded[0]() - expected).max() <= LARGEST_ERROR * np.abs(expected).max():
                calls[key] = loaded
    ours = bundle / manifest.variants["graphdef"].file
    routes = Result(interleaved(calls), manifest.fastest, (_count_nodes(ours), _count_nodes(peers[BASELINE])))
    # Each stock converter gets its best route, which comes last.
    best = {key.partition("/")[0]: routes.seconds[key] for key in sorted(calls, key=routes.speed_up)}
    return replace(routes, seconds=best)


def interleaved(calls: dict[str, list[Call]], rounds: int = ROUNDS) -> dict[str, list[float]]:
    """The median time of each turn. In every round each takes a short one, in a new order.

    This shares no code with the timing that chooses a bundle's fastest variant, since it judges that choice.
    """
    turns: dict[str, list[float]] = {name: [] for name in calls}
    for number in range(rounds):
        for name in random.Random(number).sample(list(calls), len(calls)):
            call = calls[name][number % len(calls[name])]
            call()  # the others have emptied the caches
            times: list[float] = []
            while sum(times) < SLICE_SECONDS:
                start = time.perf_counter()
                call()
                times.append(time.perf_counter() - start)
            turns[name].append(statistics.median(times))
    return turns


def _count_nodes(file: Path) -> int:
    graph_def = tf.compat.v1.GraphDef.FromString(file.read_bytes())
    return len(graph_def.node) + sum(len(function.node_def) for function in graph_def.library.function)


def report(results: dict[str, Result]) -> None:
    print_table(
        ["model", f"{BASELINE}, ms", *COLUMNS],
        (
            [name, f"{statistics.median(result.seconds[BASELINE]) * 1000:.3g}"]
            + [f"{result.speed_up(key):.2f}" if key in result.seconds else "fails" for key in COLUMNS]
            for name, result in results.items()
        ),
    )
    rows = []
    for name, result in results.items():
        chosen, (ours, stock) = result.fastest, result.nodes
        ratios = [f"{result.speed_up(chosen, over):.2f}" for over in (BASELINE, result.best_stock, CONTROL)]
        rows.append([name, chosen, *ratios, f"{ours:,} of {stock:,} ({ours / stock:.0%})"])
    means = [
        statistics.geometric_mean(result.speed_up(result.fastest) for result in results.values()),
        statistics.geometric_mean(result.speed_up(result.fastest, result.best_stock) for result in results.values()),
    ]
    rows.append(["geometric mean", "", *(f"{mean:.2f}" for mean in means), "", ""])
    overs = [f"over {name}" for name in (BASELINE, "the best stock file", CONTROL)]
    print_table(["model", "chosen", *overs, "graphdef nodes"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", nargs="?", type=Path, help="a folder that holds mlperf_tiny_*/model.h5, at any depth")
    parser.add_argument("--only", action="append", choices=list(MODELS))
    parser.add_argument("--reuse", action="store_true", help="time the files of the last run again")
    options = parser.parse_args()
    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    generated = {name: model_file(name) for name in options.only or MODELS}
    files = sorted(options.corpus.rglob("mlperf_tiny_*/model.h5")) if options.corpus else []
    for sources in filter(None, [generated, {file.parent.name: file for file in files}]):
        results = {}
        for name, source in sources.items():
            results[name] = measure(name, source, options.reuse)
            gc.collect()
        report(results)
        if list(results) == list(MODELS):
            draw({name: (r.speed_up(r.best_stock), r.speed_up(r.fastest), r.fastest) for name, r in results.items()})


if __name__ == "__main__":
    main()
