"""`--precision auto` on pretrained models, through `coldchain.load`, beside each stock route that keeps the budget.

Run it as `python -m benchmarks.precision [--only MODEL]... [--reuse]`.
"""

import argparse
import contextlib
import gc
import shutil
import statistics
from functools import partial
from pathlib import Path

import keras
import numpy as np

import coldchain
from benchmarks.latency import LARGEST_ERROR, TARGETS, interleaved, speed_up
from benchmarks.pretrained import MODELS, pretrained
from benchmarks.processes import CACHE, print_table, run_module
from benchmarks.runtimes import Call, caller, openvino_caller
from coldchain.runtimes.arrays import Array, Arrays
from coldchain.runtimes.model import Model
from coldchain_registry.bundle import Manifest

BUDGET = coldchain.Recipe().accuracy_budget
BASELINE, DEFAULTS, OURS, EXACT = "frozen", "openvino defaults", "coldchain", "coldchain float32"
SETTINGS = {"batch 1, one thread": (1, 1, 15), "batch 32, two threads": (32, 2, 3)}
"""The rows of a call, the threads, and the rounds."""


def prepared(name: str, reuse: bool) -> Path:
    folder = pretrained(name)
    if not (reuse and (folder / "stock").exists()):
        shutil.rmtree(folder / "stock", ignore_errors=True)
        run_module("benchmarks.stock_precisions", folder, check=False)
    if not (reuse and (folder / "bundle").exists()):
        flags = ["--precision", "auto", "--samples", folder / "samples.npz"]
        run_module("coldchain", "freeze", folder / "saved_model", "-o", folder / "bundle", *flags)
    return folder


def contenders(folder: Path, feed: Arrays, threads: int, among: list[str] | None) -> tuple[dict[str, Call], list[str]]:
    """Each that loads, and the variants that Coldchain chose with and without `approximate`."""
    loaders = {
        file.stem: partial(caller, file, feed, threads)
        for file in sorted(folder.glob("stock/*"))
        if file.suffix != ".bin"
    }
    for name in ("openvino", "nncf-weights", "nncf-static"):
        loaders[f"{name} defaults"] = partial(
            openvino_caller, folder / "stock" / f"{name}.xml", feed, threads, float32=False
        )
    calls: dict[str, Call] = {}
    for name in among or loaders:
        with contextlib.suppress(Exception):  # a stock file that does not load or run has failed
            (call := loaders[name]())()
            calls[name] = call
    models = [
        coldchain.load(folder / "bundle", allow_unsigned=True, threads=threads, approximate=x) for x in (True, False)
    ]
    for name, model in zip((OURS, EXACT), models, strict=True):
        calls[name] = partial(_only_output, model, feed)
    return calls, [model.variant for model in models]


def _only_output(model: Model, feed: Arrays) -> Array:
    (value,) = model(feed).values()
    return value


def errors(calls: dict[str, Call], feed: Arrays, unseen: Arrays) -> dict[str, float]:
    """As the budget measures them, against the stock frozen graph, on inputs that neither route has seen."""
    answers: dict[str, list[Array]] = {name: [] for name in calls}
    for name, call in calls.items():
        for row in zip(*unseen.values(), strict=True):
            for key, value in zip(unseen, row, strict=True):
                feed[key][0] = value
            answers[name].append(np.array(call()))
    expected = np.array(answers[BASELINE])
    return {name: float(np.sqrt(np.mean((x - expected) ** 2)) / expected.std()) for name, x in answers.items()}


def measure(folder: Path) -> dict[str, tuple[list[str], list[float]]]:
    """For each setting, the words and the ratios of the model's row. The first setting picks the stock routes."""
    unseen, rows, rivals = dict(np.load(folder / "unseen.npz")), {}, list[str]()
    for setting, (batch, threads, rounds) in SETTINGS.items():
        feed = {name: value[:batch].copy() for name, value in unseen.items()}
        calls, variants = contenders(folder, feed, threads, rivals)
        if not rivals:
            error = errors(calls, feed, unseen)
            print(folder.name, "errors:", ", ".join(f"{name} {value:.2g}" for name, value in error.items()))
            calls = {name: call for name, call in calls.items() if error[name] <= BUDGET or name == OURS}
        seconds = interleaved(calls, rounds)
        stock = sorted(seconds.keys() - {OURS, EXACT}, key=partial(speed_up, seconds, OURS))
        exact = next(name for name in stock if error[name] <= LARGEST_ERROR)
        # The faster of the two: under ONEDNN_MAX_CPU_ISA the defaults emulate bfloat16, and are no rival.
        openvino = next(name for name in stock if name in (DEFAULTS, "openvino"))
        rivals = [BASELINE, openvino, stock[0], exact]
        ratios = [speed_up(seconds, OURS, name) for name in rivals[:3]] + [speed_up(seconds, EXACT, exact)]
        milliseconds = statistics.median(seconds[BASELINE]) * 1000
        rows[setting] = [variants[0], f"{error[OURS]:.3f}", f"{milliseconds:.4g}", *rivals[1:]], ratios
        del calls
        gc.collect()
    return rows


def report(results: dict[str, dict[str, tuple[list[str], list[float]]]]) -> None:
    for setting in SETTINGS:
        table = []
        for name, rows in results.items():
            (variant, error, milliseconds, *rivals), (first, *ratios) = rows[setting]
            against = [f"{ratio:.2f} ({rival})" for ratio, rival in zip(ratios, rivals, strict=True)]
            table.append([name, variant, error, milliseconds, f"{first:.2f}", *against])
        columns = zip(*(rows[setting][1] for rows in results.values()), strict=True)
        table.append(["geometric mean", "", "", "", *(f"{statistics.geometric_mean(x):.2f}" for x in columns)])
        overs = ["over frozen", "over OpenVINO", "over the best stock route", "float32 over the best in float32"]
        print_table([setting, "variant", "error", "frozen, ms", *overs], table)


def report_overhead() -> None:
    """What a call through `load` adds to the bare runtime, on a model so small that microseconds show."""
    bundle, feed, rows = CACHE / "overhead", {"x": np.ones((1, 64), np.float32)}, []
    keras.Sequential([keras.Input((64,), name="x"), keras.layers.Dense(8)]).save(source := CACHE / "overhead.keras")
    for name, variant in coldchain.freeze(
        source, bundle, coldchain.Recipe(targets=list(TARGETS))
    ).manifest.variants.items():
        model = coldchain.load(bundle, name, allow_unsigned=True, threads=1)
        seconds = interleaved({"bare": caller(bundle / variant.file, feed), "load": partial(model, feed)})
        bare, added = np.median(seconds["bare"]), np.median(np.subtract(seconds["load"], seconds["bare"]))
        rows.append([name, f"{bare * 1e6:.1f}", f"{added * 1e6:.1f}"])
    print_table(["variant", "bare runtime, µs", "added by `load`, µs"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=list(MODELS))
    parser.add_argument("--reuse", action="store_true", help="time the files of the last run again")
    options = parser.parse_args()
    folders = {name: prepared(name, options.reuse) for name in options.only or MODELS}
    report({name: measure(folder) for name, folder in folders.items()})
    report_overhead()
    searches = {name: Manifest.read(folder / "bundle").search for name, folder in folders.items()}
    print_table(
        ["model", "search, s", "trials", "finished"],
        ([name, f"{x.seconds:.0f}", str(len(x.trials)), str(x.finished)] for name, x in searches.items() if x),
    )


if __name__ == "__main__":
    main()
