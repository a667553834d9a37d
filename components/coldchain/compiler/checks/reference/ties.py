"""Which results depend on how a tie between the source's own scores is broken.

A copy of the unoptimized graph gets noise of the size of the tolerance just before each op that decides something from
floats, and its last part is run again and again. Whatever then changes is tied.
"""

from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from coldchain.compiler.checks import detections
from coldchain.compiler.checks.compare.selections import tied_rows
from coldchain.compiler.checks.detections import DETECTION, SPARE, SWAMPED
from coldchain.compiler.checks.differences import beyond
from coldchain.compiler.checks.sessions import session_of
from coldchain.compiler.graph.calls import splice
from coldchain.compiler.graph.fragments import trace_fragment
from coldchain.compiler.graph.model import Body, Graph
from coldchain.compiler.graph.node import Node, Tensor
from coldchain.runtimes.arrays import Arrays, as_array

RUNS = 16
_JUMP = 50  # a float that moves by fewer tolerances than this is only following the noise
_BOX_NOISE = 1 / 16  # of the tolerance: an overlap moves many times as much as a corner does
_LARGEST_IMAGE = 1000.0  # one wild box must not set the noise of all
_LARGEST_CORNER = 1e18  # beyond this, the sum of two areas may not fit in float32
_SUPPRESSING = ("NonMaxSuppression", "CombinedNonMaxSuppression")
_SELECTING = ("TopK", *_SUPPRESSING)
_RANKING = ("ArgMax", "ArgMin", *_SELECTING)
_ROUNDING = ("Round", "Rint", "Floor", "Ceil")
_THRESHOLDS = ("Greater", "GreaterEqual", "Less", "LessEqual", "Cast", *_ROUNDING)
_AFTER_ROUNDING = ("Identity", "Minimum", "Maximum", "ClipByValue", *_ROUNDING)
_SIZE_OPS = ("Shape", "ShapeN", "Size", "Rank")

FindTies = Callable[[Arrays, Arrays], Arrays]
"""From a probe's inputs and the source's outputs to `Probe.ties`."""


@contextmanager
def tie_finder(
    original: Graph, tolerance: float, exact: Collection[str] = (), *, made_up: bool = False
) -> Iterator[FindTies]:
    """Nothing is loaded unless the graph selects, or has integer, flag or text outputs.

    `exact` names nodes of the main body whose operands no runtime rounds, so that no tie is excused there.
    A `made_up` input may give boxes whose area overflows. It is open what those suppress, so that counts as a tie.
    """
    graph, contract = original.copy(), original.contract
    starts = _perturb(graph, tolerance, exact, _LARGEST_CORNER if made_up else np.inf)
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
    selectors = _running(graph, _SELECTING)
    chosen = body.descendants(node.name for node in selectors)
    selected = [name for name, spec in contract.outputs.items() if Tensor.parse(spec.tensor).node in chosen & tail]
    greedy = bool(_running(graph, _SUPPRESSING))
    flat = any(node.op.startswith("NonMaxSuppression") for node in selectors)

    with ExitStack() as stack:
        session = stack.enter_context(closing(session_of(graph)))
        # Noise gives an area to every box, so what a box of none does shows only against a run without.
        sessions = [stack.enter_context(closing(session_of(original)))] if greedy else []
        sessions += [session] * RUNS

        def find(inputs: Arrays, outputs: Arrays) -> Arrays:
            feed = {spec.tensor: inputs[name] for name, spec in contract.inputs.items()}
            try:
                feed |= dict(zip(edge, session.run(edge, feed), strict=True))
                runs = [item.run(fetches, feed) for item in sessions]
            except tf.errors.OpError:  # then nothing is excused
                return {}
            runs = [outputs | {name: as_array(run[name]) for name in run} for run in runs]
            rows = {name: outputs[name] for name in selected}
            ties = tied_rows(rows, runs, tolerance, greedy=greedy, flat=flat) if rows else {}
            return ties | _ties(outputs, runs, tolerance, selected)

        yield find


def _ties(outputs: Arrays, runs: list[Arrays], tolerance: float, selected: Collection[str]) -> Arrays:
    as_set = DETECTION if detections.are_detections(outputs) else ()
    ties = _tied_detections(outputs, runs, tolerance) if as_set else {}
    for name, expected in outputs.items():
        alike = [run[name] for run in runs if run[name].shape == expected.shape and run[name] is not expected]
        if alike and name not in (*as_set, *selected):
            # Only what the noise changes is tied. What merely differs from the source is wrong.
            tied = np.any([beyond(alike[0], value, _JUMP * tolerance) for value in alike], 0)
            # A large count that is one off at a rounding may not be just anything.
            reach = 2 * np.ptp(np.array(alike, float), 0) if expected.dtype.kind in "iu" else np.inf
            ties |= {name: np.where(tied, reach, 0).astype(np.float32)} if tied.any() else {}
    return ties


def _tied_detections(outputs: Arrays, runs: list[Arrays], tolerance: float) -> Arrays:
    """The detections that vary between runs. Each is compared with the first, so a fault in the graph is no tie."""
    expected = detections.as_rows(runs[0])
    allowed = detections.allowances(outputs, {}, dict.fromkeys(DETECTION, 2 * tolerance))
    spare, late, many = expected[:0], 0, max(4, len(expected))
    for number, found in enumerate(map(detections.as_rows, runs)):
        unpaired = np.vstack(detections.unpaired(expected, found, detections.pair_up(expected, found, allowed)))
        new = detections.not_among(unpaired, spare, allowed)
        spare, late = np.vstack([spare, new]), late + (len(new) if number >= RUNS // 2 else 0)
        if late > 2 or len(spare) > many:
            return {SPARE: spare, SWAMPED: np.asarray(True)}
    return {SPARE: spare} if len(spare) else {}


def _perturb(graph: Graph, tolerance: float, exact: Collection[str], largest_corner: float) -> list[str]:
    """Add the noise. Returns the nodes of the main body where it begins."""
    main = graph.main
    detects = graph.contract.outputs.keys() >= set(DETECTION) or bool(_running(graph, _SELECTING))
    discrete = [name for name in main.outputs if not main.nodes[name].attr("T").is_floating]
    if not discrete and not detects:
        return []
    masks = [node.name for node in main if node.op == "Where" and detects]
    leading = main.ancestors([*discrete, *masks], lambda node: _discrete_inputs(main, node))
    starts = []
    for scope, body in {"": main, **graph.functions}.items():
        for node in body:
            ranks = node.op.startswith(_RANKING)
            if not (ranks or (body is main and node.name in leading and node.op in _THRESHOLDS)):
                continue
            suppresses = node.op.startswith(_SUPPRESSING)
            first = int(body is main and node.name in exact)
            for index in range(first, 2 if suppresses else 1):
                if body.dtype(node.inputs[index]).is_floating and body.constant(node.inputs[index]) is None:
                    _spare_values(body, node)
                    boxes = suppresses and not index
                    perturbed = partial(_noisy_boxes, largest_corner) if boxes else partial(_noisy_scores, node.op)
                    noisy = _add_noise(body, node, index, partial(perturbed, tolerance, len(body.nodes)))
                    starts += (
                        [item.name for item in main if any(x is node for x in graph.within(item))] if scope else noisy
                    )
    for node in graph.nodes():
        node.op = node.op.removeprefix("Stateless") if node.functions() else node.op
    return starts


def _discrete_inputs(body: Body, node: Node) -> list[str]:
    return [
        tensor.node
        for tensor in (() if node.op in _SIZE_OPS else node.inputs)
        if not body.dtype(tensor).is_floating or body.nodes[tensor.node].op in _AFTER_ROUNDING
    ]


def _running(graph: Graph, ops: tuple[str, ...]) -> list[Node]:
    """The nodes of the main body that are such an op, or that call one."""
    return [node for node in graph.main if any(item.op.startswith(ops) for item in graph.within(node))]


def _spare_values(body: Body, node: Node) -> None:
    """Compute a top-k's values apart from its indices, so that they get no noise, which later ops might magnify."""
    if node.op.startswith("TopK"):
        spared = body.add(node.op, f"{node.name}/values", node.inputs)
        spared.attrs = dict(node.attrs)
        body.redirect({node.output: spared.output})


def _add_noise(body: Body, node: Node, index: int, perturbed: Callable[[Any], list[Any]]) -> list[str]:
    tensor, before = node.inputs[index], set(body.nodes)
    call = body.add("NoOp", f"{node.name}/tie", [tensor])
    fragment = trace_fragment(perturbed, [tf.TensorSpec(None, body.dtype(tensor))])
    node.inputs[index] = splice(body, call, fragment, [tensor])[call.output]
    return [name for name in body.nodes if name not in before]


def _noisy_scores(op: str, tolerance: float, seed: int, values: Any) -> list[Any]:
    finite = _finite(values)
    size = tf.maximum(tf.abs(finite), tf.abs(tf.reduce_max(finite)))
    moved = values + _draw(tf.shape(values), values.dtype, 1, seed) * tolerance * size
    # Whole numbers that are compared or cast are ids and counts, which no runtime rounds.
    whole = values == tf.floor(values)
    whole = whole if op.startswith(("Greater", "Less")) else tf.reduce_all(whole)
    return [moved if op.startswith(_RANKING) else tf.where(whole, values, moved)]


def _noisy_boxes(largest_corner: float, tolerance: float, seed: int, boxes: Any) -> list[Any]:
    """The boxes with noise. In half the runs all move alike, so that equal ones of no area come to overlap."""
    own = tf.reduce_max(tf.abs(_finite(boxes)), -1, keepdims=True)
    size = tf.maximum(own, tf.minimum(tf.reduce_max(own), tf.cast(_LARGEST_IMAGE, boxes.dtype)))
    shapes: tuple[Any, ...] = ([], tf.shape(boxes)[-1:], tf.shape(boxes))
    coin, alike, apart = (_draw(shape, boxes.dtype, number, seed) for number, shape in enumerate(shapes, 1))
    moved = boxes + tf.where(coin > 0, alike, apart) * tolerance * _BOX_NOISE * size
    overflows = tf.reduce_any(tf.abs(boxes) > largest_corner, -1, keepdims=True)
    return [tf.where(overflows, tf.zeros_like(moved), moved)]


def _finite(values: Any) -> Any:
    return tf.where(tf.math.is_finite(values), values, tf.zeros_like(values))


def _draw(shape: Any, dtype: Any, *seeds: int) -> Any:
    shape = tf.convert_to_tensor(shape, tf.int32)
    return tf.raw_ops.RandomUniform(shape=shape, dtype=dtype, seed=seeds[0], seed2=seeds[1]) - 0.5
