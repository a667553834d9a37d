"""Move constant arguments into the TF2 loop or branch that reads them, and drop the arguments and results left unused.

Inside, they fold like any other constant. A large one that is also read elsewhere stays an argument, so that it is
stored once. A loop keeps its first two variables, the counter and its limit, which converters find by position.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from coldchain.compiler.graph.calls import CASE_OPS, IF_OPS, WHILE_OPS, branches
from coldchain.compiler.graph.matching import producer
from coldchain.compiler.graph.model import Body, Graph
from coldchain.compiler.graph.node import Node, Tensor

_SMALL_BYTES = 1024
_KEPT_LOOP_VARIABLES = 2


def trim_arguments(graph: Graph) -> bool:
    changed = False
    for body in [graph.main, *reversed(graph.functions.values())]:  # callers first, so constants sink all the way
        for node in body:
            if node.op in WHILE_OPS:
                changed |= _trim_loop(graph, body, node)
            elif node.op in IF_OPS | CASE_OPS and len(set(branches(node))) == len(branches(node)):
                changed |= _trim_branch(graph, body, node)
    return changed


def _trim_loop(graph: Graph, body: Body, node: Node) -> bool:
    step, condition = graph.functions[node.attr("body")], graph.functions[node.attr("cond")]
    positions = range(_KEPT_LOOP_VARIABLES, len(node.inputs))
    unchanging = [i for i in positions if producer(step, Tensor(step.outputs[i])) == Tensor(step.inputs[i])]
    body.redirect({Tensor(node.name, i): node.inputs[i] for i in unchanging})
    readers = Counter(tensor for item in body for tensor in item.inputs)
    for i in unchanging:
        _sink(body, node.inputs[i], readers, [(step, i), (condition, i)])

    kept = {i for i in range(len(node.inputs)) if i not in positions or readers[Tensor(node.name, i)]}
    kept |= _needed_arguments(condition, condition.outputs)
    while more := _needed_arguments(step, [step.outputs[i] for i in kept]) - kept:
        kept |= more
    if len(kept) == len(node.inputs):
        return False
    order = sorted(kept)
    step.inputs, condition.inputs, node.inputs = (
        _take(items, order) for items in (step.inputs, condition.inputs, node.inputs)
    )
    _keep_results(body, node, [step], "T", order)
    return True


def _trim_branch(graph: Graph, body: Body, node: Node) -> bool:
    sides = [graph.functions[name] for name in branches(node)]
    readers = Counter(tensor for item in body for tensor in item.inputs)
    for i, tensor in enumerate(node.inputs[1:]):
        _sink(body, tensor, readers, [(side, i) for side in sides])
    results = [i for i in range(len(node.outputs())) if readers[Tensor(node.name, i)]] or [0][: len(node.outputs())]
    arguments = sorted(set().union(*(_needed_arguments(side, _take(side.outputs, results)) for side in sides)))
    if (len(arguments), len(results)) == (len(node.inputs) - 1, len(node.outputs())):
        return False
    for side in sides:
        side.inputs = _take(side.inputs, arguments)
    node.inputs[1:] = _take(node.inputs[1:], arguments)
    node.set(Tin=_take(node.attr("Tin"), arguments))
    _keep_results(body, node, sides, "Tout", results)
    return True


def _sink(body: Body, tensor: Tensor, readers: Counter[Tensor], arguments: list[tuple[Body, int]]) -> None:
    """If `tensor` is a constant, give each function that reads it as one of `arguments` its own."""
    value = body.nodes[tensor.node].value
    if value is None:
        return
    reading = [
        (function, Tensor(function.inputs[i]))
        for function, i in arguments
        if any(Tensor(function.inputs[i]) in node.inputs for node in function)
    ]
    if value.nbytes <= _SMALL_BYTES or (readers[tensor] == 1 and len(reading) == 1):
        for function, argument in reading:
            function.redirect({argument: function.add_constant(tensor.node, value)})


def _needed_arguments(function: Body, outputs: Sequence[str]) -> set[int]:
    needed = function.ancestors([*outputs, *function.effects])
    return {i for i, name in enumerate(function.inputs) if name in needed}


def _keep_results(body: Body, node: Node, functions: list[Body], types: str, kept: list[int]) -> None:
    for function in functions:
        function.outputs = _take(function.outputs, kept)
        function.prune()
    node.set(**{types: _take(node.attr(types), kept)})
    if shapes := node.attr("output_shapes"):
        node.set(output_shapes=[tf.TensorShape(shape) for shape in _take(shapes, kept)])
    for reader in body:
        reader.inputs = [Tensor(t.node, kept.index(t.port)) if t.node == node.name else t for t in reader.inputs]


def _take(items: Sequence[Any], positions: Sequence[int]) -> list[Any]:
    return [items[position] for position in positions]
