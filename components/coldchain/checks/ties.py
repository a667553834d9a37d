"""Which results depend on how a tie between the source's own scores is broken.

A copy of the unoptimized graph gets noise of the size of the tolerance just before each op that decides something from
floats, and its last part is run again and again. Whatever then changes is tied.
"""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any

import numpy as np
import tensorflow as tf

from coldchain.arrays import Arrays, as_array
from coldchain.checks import detections
from coldchain.checks.detections import DETECTION, SPARE, SWAMPED
from coldchain.checks.differences import beyond
from coldchain.checks.sessions import session_of
from coldchain.graph.calls import splice
from coldchain.graph.fragments import trace_fragment
from coldchain.graph.model import Body, Graph
from coldchain.graph.node import Node

RUNS = 16
_JUMP = 50  # a float that moves by fewer tolerances than this is only following the noise
_RANKING = ("ArgMax", "ArgMin", "TopK", "NonMaxSuppression", "CombinedNonMaxSuppression")
_ROUNDING = ("Round", "Rint", "Floor", "Ceil")
_THRESHOLDS = ("Greater", "GreaterEqual", "Less", "LessEqual", "Cast", *_ROUNDING)
_AFTER_ROUNDING = ("Identity", "Minimum", "Maximum", "ClipByValue", *_ROUNDING)
_SIZE_OPS = ("Shape", "ShapeN", "Size", "Rank")

FindTies = Callable[[Arrays, Arrays], Arrays]
"""From a probe's inputs and the source's outputs to `Probe.ties`."""


@contextmanager
def tie_finder(graph: Graph, tolerance: float) -> Iterator[FindTies]:
    """Nothing is loaded unless the graph has integer, flag or text outputs, or detections."""
    graph, contract = graph.copy(), graph.contract
    starts = _shake(graph, tolerance)
    if not starts:
        yield lambda inputs, outputs: {}
        return
    body = graph.main
    # A tensor inside a TF1 loop or branch cannot be fed, so all of those run again.
    tail = body.descendants([*starts, *(node.name for node in body if node.op.endswith(("Enter", "Switch")))])
    head = body.descendants(body.inputs) - tail
    read = {tensor for name in tail for tensor in body.nodes[name].inputs if tensor.node in head}
    edge = sorted(str(tensor) for tensor in read if body.dtype(tensor).is_floating)
    pairs = zip(contract.outputs.items(), body.outputs, strict=True)
    fetches = {name: spec.tensor for (name, spec), node in pairs if node in tail}

    with closing(session_of(graph)) as session:

        def find(inputs: Arrays, outputs: Arrays) -> Arrays:
            feed = {spec.tensor: inputs[name] for name, spec in contract.inputs.items()}
            try:
                feed |= dict(zip(edge, session.run(edge, feed), strict=True))
                runs = [session.run(fetches, feed) for _ in range(RUNS)]
            except tf.errors.OpError:  # then nothing is excused
                return {}
            return _ties(outputs, [outputs | {name: as_array(run[name]) for name in run} for run in runs], tolerance)

        yield find


def _ties(outputs: Arrays, runs: list[Arrays], tolerance: float) -> Arrays:
    as_set = DETECTION if detections.are_detections(outputs) else ()
    ties = _tied_detections(outputs, runs, tolerance) if as_set else {}
    for name, expected in outputs.items():
        alike = [run[name] for run in runs if run[name].shape == expected.shape and run[name] is not expected]
        if alike and name not in as_set:
            # Only what the noise changes is tied. What merely differs from the source is wrong.
            tied = np.any([beyond(alike[0], value, _JUMP * tolerance) for value in alike], 0)
            # A large count that is one off at a rounding may not be just anything.
            reach = 2 * np.ptp(np.array(alike, float), 0) if expected.dtype.kind in "iu" else np.inf
            ties |= {name: np.where(tied, reach, 0).astype(np.float32)} if tied.any() else {}
    return ties


def _tied_detections(outputs: Arrays, runs: list[Arrays], tolerance: float) -> Arrays:
    """Each run is held against the first, not the source, so that a fault in the graph is not taken for a tie."""
    expected = detections.as_rows(runs[0])
    allowed = detections.allowances(outputs, {}, dict.fromkeys(DETECTION, 2 * tolerance))
    spare, late, many = expected[:0], 0, max(4, len(expected))
    for number, found in enumerate(map(detections.as_rows, runs)):
        lone = np.vstack(detections.unpaired(expected, found, detections.pair_up(expected, found, allowed)))
        new = detections.not_among(lone, spare, allowed)
        spare, late = np.vstack([spare, new]), late + (len(new) if number >= RUNS // 2 else 0)
        if late > 2 or len(spare) > many:
            return {SPARE: spare, SWAMPED: np.asarray(True)}
    return {SPARE: spare} if len(spare) else {}


def _shake(graph: Graph, tolerance: float) -> list[str]:
    """Add the noise. Returns the nodes of the main body where it begins."""
    main = graph.main
    detects = graph.contract.outputs.keys() >= set(DETECTION)
    discrete = [name for name in main.outputs if not main.nodes[name].attr("T").is_floating]
    if not discrete and not detects:
        return []
    masks = [node.name for node in main if node.op == "Where" and detects]
    leading = main.ancestors([*discrete, *masks], lambda node: _discrete_inputs(main, node))
    starts = []
    for scope, body in {"": main, **graph.functions}.items():
        for node in body:
            ranks = node.op.startswith(_RANKING)
            if ranks or (body is main and node.name in leading and node.op in _THRESHOLDS):
                index = 1 if "Suppression" in node.op else 0
                if body.dtype(node.inputs[index]).is_floating and body.constant(node.inputs[index]) is None:
                    noisy = _add_noise(body, node, index, tolerance, ranks=ranks)
                    starts += [item.name for item in main if scope in _called(graph, item)] if scope else noisy
    for node in graph.nodes():
        node.op = node.op.removeprefix("Stateless") if node.functions() else node.op
    return starts


def _discrete_inputs(body: Body, node: Node) -> list[str]:
    return [
        tensor.node
        for tensor in (() if node.op in _SIZE_OPS else node.inputs)
        if not body.dtype(tensor).is_floating or body.nodes[tensor.node].op in _AFTER_ROUNDING
    ]


def _called(graph: Graph, node: Node) -> set[str]:
    inner = (item for name in node.functions() for item in graph.functions[name])
    return set(node.functions()).union(*(_called(graph, item) for item in inner))


def _add_noise(body: Body, node: Node, index: int, tolerance: float, *, ranks: bool) -> list[str]:
    scores, seed = node.inputs[index], len(body.nodes)

    def shaken(values: Any) -> list[Any]:
        finite = tf.where(tf.math.is_finite(values), values, tf.zeros_like(values))
        size = tf.maximum(tf.abs(finite), tf.abs(tf.reduce_max(finite)))
        draw = tf.raw_ops.RandomUniform(shape=tf.shape(values), dtype=values.dtype, seed=1, seed2=seed)
        moved = values + (draw - 0.5) * tolerance * size
        # Whole numbers that are compared or cast are ids and counts, which no runtime rounds.
        whole = values == tf.floor(values)
        whole = whole if node.op.startswith(("Greater", "Less")) else tf.reduce_all(whole)
        return [moved if ranks else tf.where(whole, values, moved)]

    before = set(body.nodes)
    call = body.add("NoOp", f"{node.name}/tie", [scores])
    fragment = trace_fragment(shaken, [tf.TensorSpec(None, body.dtype(scores))])
    node.inputs[index] = splice(body, call, fragment, [scores])[call.output]
    return [name for name in body.nodes if name not in before]
