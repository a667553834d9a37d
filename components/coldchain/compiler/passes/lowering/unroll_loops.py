"""Write out a loop turn by turn, if constants decide how many turns it takes and the result is not too large."""

from collections.abc import Sequence

from coldchain.compiler.graph.calls import WHILE_OPS
from coldchain.compiler.graph.evaluate import computed
from coldchain.compiler.graph.model import Body, Graph
from coldchain.compiler.graph.node import Node, Tensor
from coldchain.compiler.passes.lowering.functions import inline
from coldchain.runtimes.arrays import Array

MAX_NODES = 6000


def unroll_loops(graph: Graph) -> bool:
    changed = False
    for body in graph.bodies():
        for node in body:
            if node.op in WHILE_OPS and (turns := _turns(graph, body, node)) is not None:
                step, values = graph.functions[node.attr("body")], node.inputs
                constants: dict[str, str] = {}
                for turn in range(turns):
                    values = inline(graph, body, step, values, f"{node.name}/{turn}", graph.functions, constants)
                body.redirect({Tensor(node.name, port): value for port, value in enumerate(values)})
                changed = True
        if changed:  # the other bodies may be gone by now; the next round finds those that are not
            break
    return changed


def _turns(graph: Graph, body: Body, node: Node) -> int | None:
    step, condition = graph.functions[node.attr("body")], graph.functions[node.attr("cond")]
    deciding = _arguments(condition, condition.outputs)
    while more := _arguments(step, [step.outputs[i] for i in deciding]) - deciding:
        deciding |= more
    values = {i: value for i in sorted(deciding) if (value := body.constant(node.inputs[i])) is not None}
    if len(values) < len(deciding) or any(inner.functions() for inner in step):
        return None
    room = MAX_NODES - len(body.nodes)
    for turn in range(room // sum(inner.op not in ("Const", "Placeholder") for inner in step) + 1):
        if (going := _run(graph, condition, values, condition.outputs)) is None or going[0].size != 1:
            return None
        if not going[0]:
            return turn
        if (results := _run(graph, step, values, [step.outputs[i] for i in values])) is None:
            return None
        values = dict(zip(values, results, strict=True))
    return None


def _arguments(function: Body, outputs: Sequence[str]) -> set[int]:
    needed = function.ancestors(outputs)
    return {i for i, name in enumerate(function.inputs) if name in needed}


def _run(graph: Graph, function: Body, arguments: dict[int, Array], outputs: Sequence[str]) -> list[Array] | None:
    given = {Tensor(function.inputs[i]): value for i, value in arguments.items()}
    return computed(graph, function, given, [Tensor(name) for name in outputs])
