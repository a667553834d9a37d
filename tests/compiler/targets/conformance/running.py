"""Taking rows to a target, several to a file, and comparing each call with TensorFlow's eager result."""

import pickle
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tensorflow as tf

from coldchain.compiler.graph.calls import inline_calls
from coldchain.compiler.graph.graphdef import from_graph_def
from coldchain.compiler.graph.inputs_outputs import cut
from coldchain.compiler.passes.optimize import OPTIMIZATIONS, run_passes
from coldchain.compiler.stages.convert import write_variant
from coldchain.config.job import Machine
from coldchain.config.recipe import Recipe
from coldchain.isolation import Child, ChildCrashed
from coldchain.runtimes.arrays import as_array
from coldchain_registry.bundle import Contract
from coldchain_registry.errors import OutsideDomain
from tests.compiler.targets.conformance import answering
from tests.compiler.targets.converting import placeholder_spec, specs_of

RIGHT, DECLINED, RAISED, WRONG = "right", "declined", "raised", "wrong"
"""`load` declines a call that makes the runtime raise an error, so only the last of these is a fault."""

_references = {}


@dataclass
class Outcome:
    row: str
    call: int
    kind: str
    detail: str = ""


def runtime_child():
    return Child({"PYTHONPATH": str(Path(__file__).parents[4])})


def references(row):
    """The calls that TensorFlow answers, by number, with its answers."""
    if row.name not in _references:
        _references[row.name] = answered = {}
        for number, call in enumerate(row.calls):
            with suppress(*[tf.errors.OpError, ValueError] * bool(number)):
                results = row.build(*map(tf.constant, call))
                answered[number] = [as_array(item.numpy()) for item in tf.nest.flatten(results)]
    return _references[row.name]


def graph_of(rows):
    """One graph in which each row has inputs and outputs of its own. It is not optimized yet."""
    specs = [[placeholder_spec(list(map(np.asarray, side))) for side in zip(*row.calls, strict=True)] for row in rows]

    def build(inputs):
        results = []
        for number, (row, given) in enumerate(zip(rows, inputs, strict=True)):
            with tf.name_scope(f"row{number}"):
                results.append(tf.nest.flatten(row.build(*given)))
        return results

    traced = tf.function(build, autograph=False).get_concrete_function(specs)
    inputs = dict(zip(_named("x", specs), traced.inputs, strict=False))
    outputs = dict(zip(_named("y", traced.structured_outputs), traced.outputs, strict=True))
    graph = from_graph_def(traced.graph.as_graph_def())
    cut(graph, Contract(inputs=specs_of(inputs), outputs=specs_of(outputs)), {})
    inline_calls(graph)
    return graph


def outcomes(rows, target, child):
    """Raises `Refused` if the target does not take one of the rows."""
    wanted = list(map(references, rows))
    graph = graph_of(rows)
    run_passes(graph, OPTIMIZATIONS)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        variant = write_variant(graph, target, folder, Recipe(), Machine())
        (folder / "variant").write_bytes(pickle.dumps((variant, graph.contract)))

        def tried(number, places):
            """Make the call `number` of the rows at `places`, and the ordinary call of the others."""
            feed = _named("x", [row.calls[number * (place in places)] for place, row in enumerate(rows)])
            result = _called(child, folder, {name: np.asarray(value) for name, value in feed.items()})
            if isinstance(result, Exception) and len(places) > 1 and number:
                return [outcome for place in places for outcome in tried(number, [place])]
            return [_judged(rows[place], place, number, wanted[place][number], result) for place in places]

        numbers = sorted({number for answered in wanted for number in answered})
        return [
            outcome
            for number in numbers
            for outcome in tried(number, [place for place, answered in enumerate(wanted) if number in answered])
        ]


def _named(letter, groups):
    return {f"{letter}{place}_{index}": item for place, items in enumerate(groups) for index, item in enumerate(items)}


def _called(child, folder, feed):
    (folder / "feed").write_bytes(pickle.dumps(feed))
    try:
        child.call(answering.answer, str(folder), what="The runtime", seconds=20)
    except ChildCrashed as crash:
        return crash
    return pickle.loads((folder / "result").read_bytes())


def _judged(row, place, number, wanted, result):
    if isinstance(result, Exception):
        kind = {OutsideDomain: DECLINED, RuntimeError: RAISED}.get(type(result), WRONG)
        return Outcome(row.name, number, kind, str(result))
    for index, want in enumerate(wanted):
        if fault := _difference(np.asarray(result[f"y{place}_{index}"]), want, row):
            given = ", ".join(f"{np.shape(x)} {np.ravel(x)[:2].tolist()}" for x in row.calls[number])
            return Outcome(row.name, number, WRONG, f"output {index} on {given}: {fault}")
    return Outcome(row.name, number, RIGHT)


def _difference(got, want, row):
    if row.any_empty and got.size == want.size == 0:
        return None
    if (got.shape, got.dtype) != (want.shape, want.dtype):
        return f"{got.dtype}{list(got.shape)}, not {want.dtype}{list(want.shape)}"
    if want.dtype.kind == "f":
        bound = row.tolerance * float(np.abs(want[np.isfinite(want)]).max(initial=0)) + row.floor
        same = np.isclose(got.astype(float), want.astype(float), rtol=0, atol=bound, equal_nan=True)
    else:
        same = np.asarray(got == want)
    return None if same.all() else f"{got[~same][:3].tolist()}, not {want[~same][:3].tolist()}"
