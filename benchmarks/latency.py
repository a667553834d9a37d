"""Latency in float32 on trained models, through `coldchain.load`, beside the stock converters' files.

Run it as `python -m benchmarks.latency [--only MODEL]... [--reuse]`. It prints a table and redraws the chart.
"""

import argparse
import contextlib
import gc
import random
import statistics
import time
from functools import partial

import numpy as np

import coldchain
from benchmarks.chart import draw
from benchmarks.pretrained import IN_FLOAT32, pretrained
from benchmarks.processes import print_table, run_module
from benchmarks.runtimes import Call, caller
from coldchain_registry.bundle import Manifest

ROUNDS = 30
SLICE_SECONDS = 0.02
LARGEST_ERROR = 1e-3
"""Of the output's scale. A stock file that is further off than this counts as failed."""
BASELINE = "stock frozen"
TARGETS = {"onnx": ".onnx", "litert": ".tflite", "openvino": ".xml"}
STOCK_FILES = {BASELINE: "frozen.pb"} | {f"stock {name}": name + ending for name, ending in TARGETS.items()}
COLUMNS = [*list(STOCK_FILES)[1:], "graphdef", *TARGETS]


def speed_up(seconds: dict[str, list[float]], name: str, over: str) -> float:
    """A shared machine's speed drifts, so only times from one round are divided."""
    return float(np.median(np.divide(seconds[over], seconds[name])))


def measure(name: str, reuse: bool) -> tuple[dict[str, list[float]], str]:
    """Each contender's time in each round, and the variant that the export chose in a measurement of its own."""
    folder = pretrained(name)
    bundle, samples = folder / "float32", np.load(folder / "samples.npz")
    if not (reuse and (folder / "stock").exists()):
        run_module("benchmarks.stock_precisions", folder, *STOCK_FILES.values(), check=False)
    if not (reuse and bundle.exists()):
        np.savez(few := folder / "few.npz", **{key: value[:4] for key, value in samples.items()})
        run_module("coldchain", "freeze", folder / "saved_model", "-o", bundle, "--target", "auto", "--samples", few)
    feed = {key: value[:1] for key, value in np.load(folder / "unseen.npz").items()}
    calls: dict[str, Call] = {
        variant: partial(coldchain.load(bundle, variant, allow_unsigned=True, threads=1), feed)
        for variant in ("graphdef", *TARGETS)
    }
    (expected,) = calls["graphdef"]().values()
    for key, file in STOCK_FILES.items():
        with contextlib.suppress(Exception):  # a stock file that does not load or run has failed
            call = caller(folder / "stock" / file, feed)
            if np.abs(call() - expected).max() <= LARGEST_ERROR * np.abs(expected).max():
                calls[key] = call
    return interleaved(calls), Manifest.read(bundle).fastest


def interleaved(calls: dict[str, Call], rounds: int = ROUNDS) -> dict[str, list[float]]:
    """The median time of each turn. In every round each takes a short one, in a new order.

    This shares no code with the timing that chooses a bundle's fastest variant, since it judges that choice.
    """
    turns: dict[str, list[float]] = {name: [] for name in calls}
    for number in range(rounds):
        for name in random.Random(number).sample(list(calls), len(calls)):
            call = calls[name]
            call()  # the others have emptied the caches
            times: list[float] = []
            while sum(times) < SLICE_SECONDS:
                start = time.perf_counter()
                call()
                times.append(time.perf_counter() - start)
            turns[name].append(statistics.median(times))
    return turns


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=list(IN_FLOAT32))
    parser.add_argument("--reuse", action="store_true", help="time the files of the last run again")
    options, rows, bars, leads = parser.parse_args(), [], {}, []
    for name in options.only or IN_FLOAT32:
        seconds, chosen = measure(name, options.reuse)
        gc.collect()
        gains = {key: speed_up(seconds, key, BASELINE) for key in seconds}
        best = max(STOCK_FILES.keys() & gains, key=gains.__getitem__)
        bars[name] = gains[best], gains[chosen], chosen
        leads.append(speed_up(seconds, chosen, best))
        cells = [f"{gains[key]:.2f}" if key in gains else "fails" for key in COLUMNS]
        rows.append([name, f"{statistics.median(seconds[BASELINE]) * 1000:.3g}", *cells, chosen, f"{leads[-1]:.2f}"])
    print_table(["model", f"{BASELINE}, ms", *COLUMNS, "chosen", "over the best stock file"], rows)
    over_frozen, over_stock = map(statistics.geometric_mean, ([gain for _, gain, _ in bars.values()], leads))
    print(f"As geometric means, {over_frozen:.2f} over {BASELINE} and {over_stock:.2f} over the best stock file.")
    if not options.only:
        draw(bars)


if __name__ == "__main__":
    main()
