"""What `coldchain freeze` costs: beside stock scripts, with each target, and as weights and nodes grow.

Run it as `python -m benchmarks.cost [stock|smallest|targets|language_models|weights|nodes]...`.
"""

import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.pretrained import pretrained
from benchmarks.processes import MEMORY_COLUMNS, Cost, memory_cells, print_table, run_module
from coldchain.compiler.probe_file import read_probes
from coldchain_registry.bundle import PROBES_FILE, Contract, Manifest

ROUNDS = 3
TARGETS = ("onnx", "litert", "openvino", "tfjs")


def _made(kind: str, count: int, path: Path) -> Path:
    """In another process: with TensorFlow in this one, a share of its pages would not count towards the export."""
    run_module("benchmarks.made_up", kind, count, path)
    return path


def _freeze(source: Path, folder: Path, *flags: str) -> Cost:
    return run_module("coldchain", "freeze", source, "-o", folder / "bundle", *flags)


def stock(folder: Path) -> None:
    source, bundle = _made("resnet50", 0, folder / "model.keras"), folder / "bundle"
    _freeze(source, folder)
    feeds = [probe.inputs["image"] for probe in read_probes(bundle / PROBES_FILE, Contract.read(bundle))]
    np.savez(folder / "probes.npz", *feeds)
    pairs = [
        (_freeze(source, folder), run_module("benchmarks.stock", source, folder, folder / "probes.npz"))
        for _ in range(ROUNDS)
    ]
    rows = []
    for index, label in enumerate(["wall time, s", "peak memory, MB"]):
        ours, theirs = (statistics.median(pair[side][index] for pair in pairs) for side in (0, 1))
        rows.append([label, f"{ours:,.1f}", f"{theirs:,.1f}", f"{ours / theirs:.2f}"])
    images = sum(map(len, feeds))
    print_table(
        [f"ResNet50, {images} images in {len(feeds)} probes", "coldchain freeze", "stock script", "ratio"], rows
    )


def smallest(folder: Path) -> None:
    source = _made("layers", 0, folder / "model.keras")
    pairs = [(_freeze(source, folder), run_module("benchmarks.stock", source)) for _ in range(ROUNDS)]
    ours, theirs = (statistics.median(pair[side].seconds for pair in pairs) for side in (0, 1))
    row = ["wall time, s", f"{ours:.1f}", f"{theirs:.1f}", f"{ours / theirs:.2f}"]
    print_table(["one Dense layer", "coldchain freeze", "import and load", "ratio"], [row])


def targets(folder: Path) -> None:
    source, rows = pretrained("resnet50") / "saved_model", []
    alone = statistics.median(_freeze(source, folder).seconds for _ in range(ROUNDS))
    for name in TARGETS:
        cost = _freeze(source, folder, "--target", name)
        theirs = "" if name == "tfjs" else f"{run_module('benchmarks.stock', source, folder, name).seconds:.1f}"
        rows.append([f"`{name}`", f"{cost.seconds - alone:.1f}", theirs, f"{cost.peak_mb:,.0f}"])
    print_table([f"ResNet-50, {alone:.1f} s alone", "added s", "stock converter, s", "peak MB"], rows)


def language_models(folder: Path) -> None:
    rows = []
    for name in ("distilgpt2", "bert_base"):
        for label, flags in (("graphdef", ()), ("all six", ("--target", "auto,savedmodel"))):
            cost = _freeze(pretrained(name) / "saved_model", folder, *flags)
            megabytes = Manifest.read(folder / "bundle").variants["graphdef"].size_bytes / 1e6
            rows.append([name, f"{megabytes:.0f}", label, f"{cost.seconds:.0f}", *memory_cells(cost, megabytes)])
    print_table(["model", "MB of weights", "targets", "s", *MEMORY_COLUMNS], rows)


def weights(folder: Path) -> None:
    costs = {}
    for layers in (0, 4, 16, 40, 120):
        costs[25 * layers] = _freeze(_made("layers", layers, folder / "model.keras"), folder)
    _print_growth("MB of weights", 100, costs)


def nodes(folder: Path) -> None:
    costs = {}
    for blocks in (1, 222, 888, 2222):
        cost = _freeze(_made("blocks", blocks, folder / "model"), folder)
        costs[Manifest.read(folder / "bundle").passes[0].nodes_before] = cost
    _print_growth("nodes", 1000, costs)


def _print_growth(unit: str, per: int, costs: dict[int, Cost]) -> None:
    """Growth is linear if what each further unit adds to the first, smallest model stays the same."""
    (smallest, base), rows = next(iter(costs.items())), []
    for size, cost in costs.items():
        more = (size - smallest) / per
        added = [f"{(now - then) / more:,.2f}" if more else "" for now, then in zip(cost, base, strict=True)]
        rows.append([f"{size:,}", f"{cost.seconds:.1f}", f"{cost.peak_mb:,.0f}", *added])
    print_table([unit, "s", "peak MB", f"added s per {per:,}", f"added MB per {per:,}"], rows)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (stock, smallest, targets, language_models, weights, nodes)}
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](Path(scratch))
