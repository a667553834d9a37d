"""MLflow answers for a TF2 module by calling it, while freezing starts from its signature. The two must agree."""

from collections.abc import Iterable
from contextlib import suppress

import tensorflow as tf

from coldchain.compiler.checks.differences import FLOAT32_TOLERANCE, agree
from coldchain.compiler.checks.probes.synthetic.hints import draws_random_numbers
from coldchain.compiler.freezing.freeze import Frozen
from coldchain.compiler.sources.base import Source
from coldchain.runtimes.arrays import Arrays
from coldchain_registry.errors import Refused


def require_call_agrees(source: Source, frozen: Frozen, feeds: Iterable[Arrays]) -> None:
    """Each result of the call must be one of the signature's outputs. MLflow calls a module with one input only."""
    if not source.as_called or len(frozen.graph.contract.inputs) != 1 or draws_random_numbers(frozen.graph):
        return
    try:
        called = source.as_called()
    except Refused:  # it has no single trace to compare with
        return
    inputs = called.graph.contract.inputs
    if [spec.dtype for spec in inputs.values()] != [spec.dtype for spec in frozen.graph.contract.inputs.values()]:
        return
    for feed in feeds:
        results: Arrays = {}
        with suppress(tf.errors.OpError, TypeError, ValueError):  # the call may take fewer shapes
            results = called.run(dict(zip(inputs, feed.values(), strict=True)))
        outputs = frozen.reference(feed).values() if results else ()
        if not all(any(agree(result, output, FLOAT32_TOLERANCE) for output in outputs) for result in results.values()):
            raise Refused(
                "its signature gives other answers than calling it does, which is what MLflow's predict does.\n"
                "  Pass --signature __call__ for the answers of predict, or name the signature to export that."
            )
