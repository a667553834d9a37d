"""Numbers that are too large for a runtime: integers beyond its bits, float64 done in float32, ids beyond a table."""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from coldchain.compiler.graph.flow import Flow, Place
from coldchain.compiler.graph.node import Node, op_set
from coldchain.compiler.passes.lowering.rules import same_op
from coldchain.compiler.targets.domain.analysis import MOVING_OPS, SIZE_OPS, operand_ports, propagate
from coldchain.compiler.targets.domain.conditions import Conditions

FLOAT32_BITS = 24
_LARGEST_FACTOR = 2**16
_ADDING = frozenset({"Add", "AddN", "AddV2", "BiasAdd", "Sub", "TensorScatterAdd"})
_MULTIPLYING = frozenset({"Mul", "Square", "SquaredDifference", "Pow", "LeftShift"})
_ACCUMULATING = op_set("BatchMatMul BatchMatMulV2 Cumprod Cumsum MatMul Mean Prod ScatterNd Sum UnsortedSegmentSum")
_ROUNDING = op_set("Cast Ceil Cos Equal Floor FloorDiv FloorMod NotEqual Rint Round Sin Sub Tan")
"""These bring out the low digits of a float."""


class Magnitude(NamedTuple):
    """No item of the tensor is further from zero than `bound`. A size or a position is taken to fit in float32."""

    bound: float
    is_size: bool = False
    """It follows from shapes and small constants alone, so it counts something that is in memory."""


def magnitudes(flow: Flow, largest: float = math.inf) -> dict[Place, Magnitude]:
    """Of each integer tensor, where none is beyond `largest`."""
    main = flow.graph.main
    given = {name: Magnitude(_largest(main.nodes[name].attr("dtype"), largest)) for name in main.inputs}

    def join(first: Magnitude, second: Magnitude) -> Magnitude:
        return Magnitude(max(first.bound, second.bound), first.is_size and second.is_size)

    def rule(place: Place, node: Node, inputs: list[Magnitude]) -> Magnitude:
        if node.op in _MULTIPLYING and any(len(flow.origins(Place(place.scope, x))) > 1 for x in node.inputs):
            inputs = [Magnitude(item.bound) for item in inputs]  # a loop can multiply small numbers up to any size
        found = _result(node, place.tensor.port, inputs)
        return found._replace(bound=min(found.bound, _largest(node.outputs()[place.tensor.port][1], largest)))

    return propagate(flow, given, rule, join, Magnitude(largest))


def _largest(dtype: Any, largest: float) -> float:
    return min(float(dtype.max), largest) if dtype.is_integer else 1 if dtype == tf.bool else math.inf


def _result(node: Node, port: int, inputs: list[Magnitude]) -> Magnitude:
    position, dtype = 2.0**FLOAT32_BITS, node.outputs()[port][1]
    if not (dtype.is_integer or dtype in (tf.bool, tf.variant)):
        return Magnitude(math.inf)
    if node.value is not None:
        bound = max(-float(node.value.min(initial=0)), float(node.value.max(initial=0)))
        return Magnitude(bound, bound <= _LARGEST_FACTOR)
    if node.op == "StringToHashBucketFast" or (node.op, port) == ("SparseCross", 1):
        return Magnitude(node.attr("num_buckets"))
    if node.op in SIZE_OPS or node.op in ("TensorListReserve", "EmptyTensorList"):
        return Magnitude(position if node.op in SIZE_OPS else 0, True)
    if node.op == "Range":
        return Magnitude(max(item.bound for item in inputs))
    operands = [inputs[index] for index in operand_ports(node)]
    gives_positions = node.op in ("ArgMax", "ArgMin", "Where", "Bucketize", "LowerBound", "UpperBound") or (
        node.op != "Cast" and dtype != tf.variant and node.attr("T") not in (None, dtype)
    )
    if gives_positions or not operands or (node.op.startswith(("TopK", "Unique")) and port):
        return Magnitude(position)
    bounds = [item.bound for item in operands]
    if all(item.is_size for item in operands):
        return Magnitude(max(bounds) if node.op in MOVING_OPS else position, True)
    if node.op in _ADDING:
        return Magnitude(sum(bounds))
    if node.op == "Mul":
        return Magnitude(bounds[0] * bounds[1] if all(bounds) else 0)
    if node.op in _ACCUMULATING or node.op in _MULTIPLYING:
        return Magnitude(position if max(bounds) <= 1 and node.op != "LeftShift" else math.inf)
    return Magnitude(bounds[1] if node.op in ("FloorMod", "TruncateMod") else max(bounds))


def limit_integers(conditions: Conditions) -> None:
    if conditions.quirks.has_int64 and conditions.quirks.exact_integer_bits.keys().isdisjoint(
        conditions.graph.op_counts()
    ):
        return
    flow, wide = conditions.flow, () if conditions.quirks.has_int64 else (tf.int64, tf.uint64, tf.uint32)
    facts = magnitudes(flow, tf.int32.max if wide else math.inf)
    for name in conditions.inputs:
        if (node := flow.graph.main.nodes[name]).attr("dtype") in wide:
            conditions.limit(Place("", node.output), lowest=tf.int32.min, highest=tf.int32.max)
    for scope, node in conditions.nodes():
        if not node.outputs() or not (dtype := node.outputs()[0][1]).is_integer or node.op == "Identity":
            continue
        inputs = [facts[Place(scope, tensor)] for tensor in node.inputs]
        ports = [port for port in operand_ports(node) if flow.bodies[scope].dtype(node.inputs[port]) == dtype]
        bits = conditions.quirks.exact_integer_bits.get(node.op, 64) if ports else 64
        if bits == 64 and dtype not in wide:
            continue
        for port in ports:
            if bits < 31 and inputs[port].bound > 2**bits:
                _limit_magnitude(conditions, node, Place(scope, node.inputs[port]), bits)
        bits = min(bits, 31) if dtype in wide or (node.op == "Mean" and dtype == tf.int32) else bits
        grows = node.op in _ADDING | _MULTIPLYING | _ACCUMULATING
        # A runtime without int64 makes the nearest int32 of a constant that is too large.
        constants = [flow.constant(Place(scope, node.inputs[port])) for port in ports]
        oversized = any(
            value is not None and np.abs(value.astype(float)).max(initial=0) >= 2**31 for value in constants
        )
        what = f"gives integers that fit in {bits} bits"
        if node.op == "Cast" and inputs[0].bound > 2**bits:
            _limit_magnitude(conditions, node, Place(scope, node.inputs[0]), bits)
        elif grows and (_result(node, 0, inputs).bound > 2**bits or oversized):
            conditions.require(scope, node, node.inputs, what, partial(_outgrows, node.copy(), bits))
        elif oversized:
            conditions.require(scope, node, [node.output], what, partial(_beyond, bits))


def limit_float64(conditions: Conditions) -> None:
    """float32 has no digits left for the time of day in a timestamp, or for the difference between two."""
    for scope, node in () if conditions.quirks.has_float64 else conditions.nodes():
        if node.op in _ROUNDING and (node.op != "Cast" or node.attr("DstT").is_integer):
            places = [Place(scope, tensor) for tensor in node.inputs]
            constants = [conditions.flow.constant(place) for place in places]
            if node.op == "Sub" and any(value is not None for value in constants):
                continue  # centring, which is followed by scaling
            for place, value in zip(places, constants, strict=True):
                if value is None and conditions.flow.bodies[scope].dtype(place.tensor) == tf.float64:
                    _limit_magnitude(conditions, node, place, FLOAT32_BITS)


def limit_ids(conditions: Conditions) -> None:
    """TensorFlow rejects an id that its table lacks, where a runtime may count from the end or give zeros."""
    flow = conditions.flow
    for node in flow.graph.main:
        if node.op in ("Gather", "GatherV2") and (table := flow.constant(Place("", node.inputs[0]))) is not None:
            axis = flow.constant(Place("", node.inputs[2])) if node.op == "GatherV2" else np.zeros((), int)
            ids, lowest = flow.node(Place("", node.inputs[1])), 0
            if axis is None or not (rows := table.shape[axis.item()]):
                continue
            if ids.op == "SelectV2" and _counts_from_the_end(flow, ids, rows):
                ids, lowest = flow.node(Place("", ids.inputs[2])), -rows
            if source := _input_behind(conditions, Place("", ids.output)):
                conditions.limit(source, lowest=lowest, highest=rows - 1)


def _counts_from_the_end(flow: Flow, choice: Node, rows: int) -> bool:
    """Whether this is `where(ids < 0, ids + rows, ids)`, as Keras writes it."""
    for tensor, op, constant in zip(choice.inputs, ("Less", "AddV2"), (0, rows), strict=False):
        node = flow.node(Place("", tensor))
        if node.op != op or node.inputs[0] != choice.inputs[2]:
            return False
        if not np.array_equal(flow.constant(Place("", node.inputs[1])), constant):  # type: ignore[arg-type]
            return False
    return True


def _input_behind(conditions: Conditions, place: Place) -> Place | None:
    """The input of which this tensor holds every value, if there is one."""
    while len(origins := conditions.flow.origins(place)) == 1:
        node = conditions.flow.node(place := origins.pop())
        if conditions.is_input(place):
            return place
        widens = node.op == "Cast" and node.attr("DstT").size >= 4 and node.attr("SrcT").is_numeric
        if not (widens or node.op in ("Reshape", "ExpandDims", "Squeeze", "Transpose")):
            break
        place = Place(place.scope, node.inputs[0])
    return None


def _limit_magnitude(conditions: Conditions, node: Node, place: Place, bits: int) -> None:
    if source := _input_behind(conditions, place):
        conditions.limit(source, lowest=-(2**bits), highest=2**bits - 1)
    else:
        what = f"gets numbers that fit in {bits} bits"
        conditions.require(place.scope, node, [place.tensor], what, partial(_beyond, bits))


def _beyond(bits: int, x: Any) -> Any:
    """The margin is for the rounding of float32."""
    return tf.abs(tf.cast(x, tf.float32)) > 2**bits * (1 - 2**-18)


def _outgrows(node: Node, bits: int, *inputs: Any) -> Any:
    """Do the same arithmetic in floats, which do not wrap around."""
    ports = operand_ports(node)
    floats = [tf.cast(x, tf.float32) if port in ports else x for port, x in enumerate(inputs)]
    if node.op == "LeftShift":
        return _beyond(bits, floats[0] * 2 ** floats[1])
    if node.op in _ACCUMULATING:  # on the way, terms that cancel in the end add up
        floats = [tf.abs(x) if port in ports else x for port, x in enumerate(floats)]
    node.op = "Sum" if node.op == "Mean" else node.op
    return _beyond(bits, same_op(node, *floats, T=tf.float32))
