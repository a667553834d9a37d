"""How many planted faults the check catches, and how many correct exports it rejects, beside `np.allclose`.

Run it as `python -m benchmarks.mutations [CORPUS]`. CORPUS is a folder of cases, each a folder with a `case.json`.
Faults go into the demo model and into those cases that are published models.
"""

import json
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from sklearn.datasets import load_digits

from benchmarks.models import MODELS, inputs_for, model_file
from benchmarks.mutations_faults import FAULTS
from benchmarks.processes import print_table
from coldchain import Recipe
from coldchain.compiler.checks.compare.judge import judge
from coldchain.compiler.checks.differences import agree
from coldchain.compiler.graph.model import Graph
from coldchain.compiler.graph.session import graph_runner
from coldchain.compiler.passes.optimize import OPTIMIZATIONS, run_passes
from coldchain.compiler.probe_file import Probe, read_probes
from coldchain.compiler.stages.unoptimized import unoptimized_graphs
from coldchain.examples.digits import build_model
from coldchain.runtimes.arrays import Runner, is_float
from coldchain.workflows.local import local_work
from coldchain.workflows.services import Services

MOVES = 5e-4
JUDGES = ["Coldchain", "Coldchain, no samples", "allclose 1e-5", "allclose 1e-3"]


@dataclass(frozen=True)
class Case:
    group: str
    file: Path
    recipe: dict[str, Any]
    samples: Path | None
    mutate: bool


def _corpus(folder: Path) -> Iterator[Case]:
    if not (paths := sorted(folder.rglob("case.json"))):
        raise SystemExit(f"{folder} holds no case.json, at any depth.")
    for path in paths:
        case, recipe = json.loads(path.read_text(encoding="utf-8")), defaultdict[str, Any](list)
        for flag, value in zip(case["flags"], [*case["flags"][1:], "--"], strict=False):
            if flag in ("--input", "--output", "--pin", "--tag"):
                recipe[flag[2:]].append(value)
            elif flag.startswith("--"):
                recipe[flag[2:]] = value.startswith("--") or (path.parent / value if value.endswith(".py") else value)
        if case["expect"] == "ok":
            samples = path.with_name("inputs.npz")
            yield Case(
                "corpus", path.parent / case["model"], recipe, samples if samples.exists() else None, "origin" in case
            )


def _own(scratch: Path) -> Iterator[Case]:
    digits = load_digits()
    images = digits.images[..., None].astype("float32")
    keras.utils.set_random_seed(0)
    model = build_model()
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(images[64:], digits.target[64:], epochs=10, verbose=0)
    model.save(scratch / "digits.keras")
    np.save(scratch / "digits.npy", images[:64])
    yield Case("demo model", scratch / "digits.keras", {}, scratch / "digits.npy", True)
    for name in MODELS:
        np.save(scratch / "inputs.npy", inputs_for(keras.models.load_model(model_file(name)), 4, seed=1))
        yield Case("benchmark models", model_file(name), {}, scratch / "inputs.npy", False)


def _recorded(case: Case, samples: Path | None) -> tuple[Graph, list[Probe]]:
    with local_work(case.file, Recipe.of(**case.recipe, samples=samples), Services(None)) as work:
        graph = unoptimized_graphs(work.job(), work.reference).graph
        return graph, list(read_probes(work.reference, graph.contract))


def _on_samples(run: Runner, probes: list[Probe]) -> tuple[bool, bool, bool]:
    """Whether an output moves by more than `MOVES` of its scale, and whether each `allclose` objects."""
    samples = [probe for probe in probes if probe.origin == "sample"] or probes[:1]
    try:
        results = [run(probe.inputs) for probe in samples]
    except (tf.errors.OpError, ValueError):
        return True, True, True
    pairs = []
    for name in samples[0].outputs:
        if any(probe.outputs[name].shape != found[name].shape for probe, found in zip(samples, results, strict=True)):
            return True, True, True
        sides = ([probe.outputs for probe in samples], results)
        pairs.append([np.concatenate([item[name].ravel() for item in side]) for side in sides])

    def objects(limit: float) -> bool:
        return not all(
            np.allclose(found, expected, atol=limit, equal_nan=True)
            if is_float(expected)
            else agree(expected, found, 0)
            for expected, found in pairs
        )

    return not all(agree(expected, found, MOVES) for expected, found in pairs), objects(1e-5), objects(1e-3)


def _verdicts(graph: Graph, probes: list[Probe], made_up: list[Probe]) -> tuple[bool, list[bool]]:
    """Whether the graph's outputs have moved, and whether each of `JUDGES` rejects it."""
    with graph_runner(graph) as run:
        moves, *stock = _on_samples(run, probes)
        return moves, [*(judge(run, some, graph.contract).verdict == "fail" for some in (probes, made_up)), *stock]


def main(corpus: Path | None, scratch: Path) -> None:
    faults: defaultdict[str, Counter[str]] = defaultdict(Counter)
    alarms: defaultdict[str, Counter[str]] = defaultdict(Counter)
    mutated = set()
    for cases in (_corpus(corpus) if corpus else (), _own(scratch)):
        for case in cases:
            (graph, probes), (_, made_up) = _recorded(case, case.samples), _recorded(case, None)
            run_passes(optimized := graph.copy(), OPTIMIZATIONS)
            rejected = [
                name for name, says in zip(JUDGES, _verdicts(optimized, probes, made_up)[1], strict=True) if says
            ]
            alarms[case.group].update(["exports", *rejected])
            print(case.file, "is rejected by", rejected, file=sys.stderr)
            for label, fault in FAULTS.items() if case.mutate else ():
                for mutant in fault(graph):
                    mutated.add(case.file)
                    moves, verdicts = _verdicts(mutant, probes, made_up)
                    caught = [name for name, says in zip(JUDGES, verdicts, strict=True) if says]
                    smaller = ["smaller"] * verdicts[0]
                    for row in (label, "all"):
                        faults[row].update(["planted", *(["moves", *caught] if moves else smaller)])
                    if moves and not all(verdicts[:2]):
                        print(f"  {label} is caught only by {caught}", file=sys.stderr)
    columns = ["planted", "moves", *JUDGES, "smaller"]
    print_table(
        [f"fault, in {len(mutated)} models", "planted", f"moves an output by {MOVES:g}", *JUDGES, "others caught"],
        [[label, *(str(faults[label][column]) for column in columns)] for label in (*FAULTS, "all")],
    )
    print_table(
        ["false alarms", "correct exports", *JUDGES],
        [[group, *(str(counts[column]) for column in ("exports", *JUDGES))] for group, counts in alarms.items()],
    )


if __name__ == "__main__":
    given = Path(sys.argv[1]).resolve() if sys.argv[1:] else None
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        main(given, Path(folder))
