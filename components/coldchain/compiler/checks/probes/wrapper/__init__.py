"""Holding a network with its grafts to a wrapper's `predict`, on the usual probes and where its code may branch."""

import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from coldchain.compiler.checks.compare.judge import judge
from coldchain.compiler.checks.compare.variants import faults
from coldchain.compiler.checks.differences import distances, magnitudes
from coldchain.compiler.checks.probes.synthetic.hints import Hints, draws_random_numbers
from coldchain.compiler.checks.probes.wrapper.unusual import unusual_feeds
from coldchain.compiler.checks.reference.recording import record
from coldchain.compiler.checks.sessions import loop_guard
from coldchain.compiler.freezing.freeze import Frozen
from coldchain.compiler.probe_file import Probe, read_probes
from coldchain.compiler.sources.pyfunc import Predict
from coldchain.compiler.sources.pyfunc_outputs import Mismatch
from coldchain.runtimes.arrays import Arrays, Runner, is_float

_NEARLY_IDENTICAL = 1e-6

Answer = tuple[str, Predict, Probe]
"""What kind of input it is, in words, how `predict` was called, and what it gave."""


def require_same_answers(model: Frozen, predict: Predict, reference: Path, tolerances: Mapping[str, float]) -> None:
    """Raise `Mismatch` unless `model.reference` gives what `predict` does. `reference` has the answers of `predict`."""
    contract = model.graph.contract
    for probe in read_probes(reference, contract):
        _require(model, f"{probe.origin} inputs", probe)
    feed = next(read_probes(reference, contract)).inputs
    with loop_guard(model.graph) as guard, tempfile.TemporaryDirectory(prefix="coldchain-") as scratch:
        answers = chain(_in_other_forms(predict, feed), _unusual(model, predict, feed, guard))
        for words, asked, probe in answers:
            if not _nearly_identical(model.reference, probe):  # then it takes scales and ties to tell
                pair = [Probe("synthetic", feed, asked(feed)), probe]
                record(replace(model, reference=asked), pair, tolerances, file := Path(scratch, "pair.npz"))
                _require(model, words, list(read_probes(file, contract))[-1])
    if predict.mismatches:
        raise predict.mismatches[0]


def _require(model: Frozen, words: str, probe: Probe) -> None:
    is_random = any(np.isinf(scale).any() for scale in probe.scales.values())
    if is_random and not draws_random_numbers(model.graph):
        raise Mismatch("predict gives different answers for the same input, and the graph does not.")
    check = judge(model.reference, [probe], model.graph.contract)
    if check.verdict == "fail":
        raise Mismatch("\n  ".join([f"They differ on {words}:", *faults(check)]))


def _in_other_forms(predict: Predict, feed: Arrays) -> Iterator[Answer]:
    """The answers to `feed` in each form: with no signature, a wrapper may treat a DataFrame unlike an array."""
    if predict.model.metadata.get_input_schema():
        return
    for form in predict.forms:
        other = replace(predict, form=form)
        if outputs := _answer(other, feed):
            given = type(form(other.data(feed))).__name__
            yield f"an input that predict gets as {given}", other, Probe("synthetic", feed, outputs)


def _unusual(model: Frozen, predict: Predict, feed: Arrays, guard: Callable[[Arrays], None]) -> Iterator[Answer]:
    inputs, hints = model.graph.contract.inputs, Hints(model.graph)
    free = [name for name, spec in inputs.items() if not hints.of_input(spec.tensor).sets_size]
    for words, forms in unusual_feeds(feed, inputs, free, predict.constants(feed)):
        for unusual in forms:
            with suppress(TimeoutError):
                guard(unusual)
                if outputs := _answer(predict, unusual):
                    yield words, predict, Probe("synthetic", unusual, outputs)
                    break


def _answer(predict: Predict, feed: Arrays) -> Arrays | None:
    """The outputs of `predict`, or None if it rejects the input. The export need not reject it too."""
    with suppress(ValueError), np.errstate(all="ignore"):
        return predict(feed)
    return None


def _nearly_identical(run: Runner, probe: Probe) -> bool:
    try:
        found = run(probe.inputs)
    except Exception:  # the source's own code runs here, and may raise anything
        return False
    return all(
        value.shape == found[name].shape
        and (distances(value, found[name]) <= (_NEARLY_IDENTICAL * magnitudes(value) if is_float(value) else 0)).all()
        for name, value in probe.outputs.items()
    )
