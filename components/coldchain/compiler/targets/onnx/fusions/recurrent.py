"""Replace a loop that runs an LSTM or GRU cell along a sequence by ONNX's op for it.

ONNX knows only masks that cut a sequence's end off. So the steps that count are moved to the front, and each output is
fetched back afterwards. A loop is left alone if it computes anything that is not the cell's state or output.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import tensorflow as tf

from coldchain.compiler.graph.calls import WHILE_OPS
from coldchain.compiler.graph.fragments import sizes_of
from coldchain.compiler.graph.matching import operands, producer
from coldchain.compiler.graph.model import Body, Graph
from coldchain.compiler.graph.node import Node, Tensor
from coldchain.compiler.graph.shapes import Shapes
from coldchain.compiler.passes.lowering.rules import build
from coldchain.compiler.passes.lowering.signatures import infer_signatures
from coldchain.compiler.targets.onnx.fusions.affine import Linear
from coldchain.compiler.targets.onnx.fusions.cells import Cell, find_cell
from coldchain.compiler.targets.onnx.markers import onnx_op


class _OtherLoop(Exception):
    """The loop is not of the kind that ONNX has an op for."""


def fuse_recurrent(graph: Graph) -> bool:
    loops = [(body, node) for body in graph.bodies() for node in body if node.op in WHILE_OPS]
    if loops:
        infer_signatures(graph)
    for body, node in loops:
        try:
            loop = _Loop(graph, body, node)
            results = build(graph, body, node.name, loop.fused, loop.inputs, Shapes(graph, body))
        except _OtherLoop:
            continue
        body.redirect({Tensor(node.name, port): result for port, result in enumerate(results)})
        return True
    return False


@dataclass(frozen=True)
class _Run:
    """What the fused op gives, in the loop's own order of steps."""

    outputs: Any
    final: dict[Tensor, Any]
    mask: Any = None
    started: Any = None
    """With a mask: whether any step so far has counted."""


class _Loop:
    """One While, read as a recurrent layer. Its variables go by their arguments in the step function."""

    def __init__(self, graph: Graph, body: Body, node: Node) -> None:
        self.body, self.step = body, graph.functions[node.attr("body")]
        arguments = [Tensor(name) for name in self.step.inputs]
        self.initial = dict(zip(arguments, node.inputs, strict=True))
        results = (producer(self.step, Tensor(name)) for name in self.step.outputs)
        self.result = dict(zip(arguments, results, strict=True))
        self.counters = [argument for argument in arguments if self._counts(argument)]
        condition = graph.functions[node.attr("cond")]
        twins = {Tensor(name): argument for name, argument in zip(condition.inputs, arguments, strict=True)}
        self.limits = self._limits(condition, producer(condition, Tensor(condition.outputs[0])), twins)
        self.cell, self.mask = self._cell(Linear(self.step, Shapes(graph, self.step)))
        read = [self.cell.source, *([self.mask] if self.mask else [])]
        self.sequences = [self._sequence(tensor) for tensor in read]
        self.reserved = {
            argument: made[1]
            for argument, given in self.initial.items()
            if (made := operands(body, producer(body, given), "TensorListReserve"))
        }
        self.inputs = list(dict.fromkeys([*node.inputs, *self.sequences, *self.reserved.values()]))

    def fused(self, *inputs: Any) -> list[Any]:
        """Each variable's final value, as TensorFlow code."""
        given = dict(zip(self.inputs, inputs, strict=True))
        limits = [limit if isinstance(limit, int) else _static(given[limit]) for limit in self.limits]
        turns = reduce(min if all(isinstance(limit, int) for limit in limits) else tf.minimum, limits)
        x, *masks = (_first(given[tensor], turns) for tensor in self.sequences)
        initial = [self.initial[old] for old in self.cell.states.values()]
        states = [None if _is_zero(self.body, tensor) else given[tensor] for tensor in initial]
        run = _masked(self.cell, x, masks[0], states) if masks else _plain(self.cell, x, states)
        return [self._final(argument, run, turns, lambda tensor: given[tensor]) for argument in self.initial]

    def _final(self, argument: Tensor, run: _Run, turns: Any, given: Callable[[Tensor], Any]) -> Any:
        result = self.result[argument]
        if result == argument:
            return given(self.initial[argument])
        if argument in self.counters:
            return tf.convert_to_tensor(turns)
        if argument in run.final:
            return run.final[argument]
        if not (written := operands(self.step, result, "TensorListSetItem")):
            return self._every_step(result, run, given)[-1]
        if written[0] != argument or argument not in self.reserved:
            raise _OtherLoop
        steps, size = self._every_step(written[2], run, given), _static(given(self.reserved[argument]))
        if written[1] not in self.counters:
            if self.step.constant(written[1]) != 0 or not isinstance(size, int) or size != 1:
                raise _OtherLoop
            held = [old for old in run.final if self.result[old] == written[2]]
            steps = tf.expand_dims(run.final[held[0]], 0) if held else steps[-1:]
        elif size is not turns and not (isinstance(size, int) and isinstance(turns, int) and size == turns):
            steps = tf.pad(steps, [[0, tf.maximum(size - turns, 0)], [0, 0], [0, 0]])
        return tf.raw_ops.TensorListFromTensor(tensor=steps, element_shape=[-1, self.cell.attributes["hidden_size"]])

    def _every_step(self, value: Tensor, run: _Run, given: Callable[[Tensor], Any]) -> Any:
        mask, new, otherwise = self._choice(value)
        if mask != self.mask or new != next(iter(self.cell.states)):
            raise _OtherLoop
        if otherwise is None:
            return run.outputs
        if self.result.get(otherwise) == value:
            return tf.where(run.started, run.outputs, given(self.initial[otherwise]))
        if _is_zero(self.step, otherwise):
            return tf.where(run.mask, run.outputs, 0.0)
        raise _OtherLoop

    def _cell(self, linear: Linear) -> tuple[Cell, Tensor | None]:
        for argument, result in self.result.items():
            mask, new, _ = self._choice(result)
            if self.step.dtype(argument) != tf.float32 or not (cell := find_cell(self.step, linear, argument, new)):
                continue
            if all(
                old in self.result and self._choice(self.result[old]) == (mask, state, mask and old)
                for state, old in cell.states.items()
            ):
                return cell, mask
        raise _OtherLoop

    def _choice(self, value: Tensor) -> tuple[Tensor | None, Tensor, Tensor | None]:
        """The mask, the value where it is set, and the value where it is not."""
        if not (sides := operands(self.step, value, "SelectV2")):
            return None, value, None
        mask = sides[0]
        while tiled := operands(self.step, mask, "Tile"):
            mask = tiled[0]
        return mask, sides[1], sides[2]

    def _counts(self, argument: Tensor) -> bool:
        added = operands(self.step, self.result[argument], "AddV2", "Add")
        if added[:1] != [argument] or self.step.dtype(argument) != tf.int32:
            return False
        step, start = self.step.constant(added[1]), self.body.constant(self.initial[argument])
        return step is not None and start is not None and (step.tolist(), start.tolist()) == (1, 0)

    def _limits(self, condition: Body, going: Tensor, twins: dict[Tensor, Tensor]) -> list[int | Tensor]:
        """The numbers that a counter must stay below."""
        if sides := operands(condition, going, "LogicalAnd"):
            return list(dict.fromkeys(limit for side in sides for limit in self._limits(condition, side, twins)))
        if (less := operands(condition, going, "Less")) and twins.get(less[0]) in self.counters:
            if (fixed := condition.constant(less[1])) is not None:
                return [int(fixed)]
            if (argument := twins.get(less[1])) and self.result[argument] == argument:
                return [self.initial[argument]]
        raise _OtherLoop

    def _sequence(self, item: Tensor) -> Tensor:
        """The tensor of which `item` is the slice for this step."""
        read = operands(self.step, item, "TensorListGetItem")
        if not read or read[1] not in self.counters or self.result.get(read[0]) != read[0]:
            raise _OtherLoop
        if made := operands(self.body, producer(self.body, self.initial[read[0]]), "TensorListFromTensor"):
            return made[0]
        raise _OtherLoop


def _plain(cell: Cell, x: Any, states: list[Any], lengths: Any = None) -> _Run:
    size = cell.attributes["hidden_size"]
    steps, batch, _ = x.shape
    results = [tf.TensorSpec([steps, 1, batch, size]), *[tf.TensorSpec([1, batch, size])] * len(states)]
    initial = [None if state is None else tf.expand_dims(state, 0) for state in states]
    inputs = [x, *map(tf.constant, cell.weights), lengths, *initial]
    outputs, *final = onnx_op(cell.op, inputs, results, **cell.attributes)
    finals = {old: tf.squeeze(value, 0) for old, value in zip(cell.states.values(), final, strict=True)}
    return _Run(tf.squeeze(outputs, 1), finals)


def _masked(cell: Cell, x: Any, mask: Any, states: list[Any]) -> _Run:
    if mask.shape[2] != 1:
        raise _OtherLoop
    steps, batch, _ = sizes_of(x)

    def taken(sequence: Any, step: Any) -> Any:
        return tf.gather(tf.reshape(sequence, [-1, sequence.shape[2]]), step * batch + tf.range(batch))

    counts = tf.cast(tf.squeeze(mask, 2), tf.int32)
    so_far = tf.cumsum(counts)
    order = tf.math.top_k(tf.transpose(tf.cast(counts * steps - tf.range(steps)[:, None], tf.float32)), steps).indices
    run = _plain(cell, taken(x, tf.transpose(order)), states, tf.maximum(so_far[-1], 1))
    started = so_far[..., None] > 0
    final = {
        old: tf.where(started[-1], run.final[old], 0.0 if state is None else state)
        for old, state in zip(run.final, states, strict=True)
    }
    return _Run(taken(run.outputs, tf.maximum(so_far - 1, 0)), final, mask, started)


def _static(number: Any) -> Any:
    value = tf.get_static_value(number)
    return number if value is None else int(value)


def _first(sequence: Any, count: Any) -> Any:
    if sequence.shape.rank != 3 or sequence.shape[2] is None:
        raise _OtherLoop
    return sequence if isinstance(count, int) and count == sequence.shape[0] else sequence[:count]


def _is_zero(body: Body, tensor: Tensor) -> bool:
    value = body.constant([tensor, *operands(body, tensor, "Fill")][-1])
    return bool(operands(body, tensor, "ZerosLike")) or (value is not None and not value.any())
