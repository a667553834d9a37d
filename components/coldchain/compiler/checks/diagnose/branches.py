"""Which branches no probe takes, and which loops none enters. The check says nothing of what is inside them.

A copy of the graph sets a variable of its own on each way, so that afterwards those never set are the ways never taken.
"""

from collections.abc import Iterable, Iterator
from contextlib import closing, suppress

import numpy as np
import tensorflow as tf

from coldchain.compiler.checks.sessions import session_of
from coldchain.compiler.graph.calls import CASE_OPS, IF_OPS, WHILE_OPS, branches
from coldchain.compiler.graph.matching import producer
from coldchain.compiler.graph.model import Body, Graph
from coldchain.compiler.graph.node import Tensor
from coldchain.runtimes.arrays import Arrays


def untaken_branches(graph: Graph, feeds: Iterable[Arrays]) -> list[str]:
    graph = graph.copy()
    main, marks, targets = graph.main, list[str](), [spec.tensor for spec in graph.contract.outputs.values()]
    for words, body in list(_ways(graph, main, "")):
        body.effects.append(_mark(body, len(marks), []))
        marks.append(words)
    for words, tensor in list(_switched_ways(main)):
        targets.append(_mark(main, len(marks), [main.anchor(tensor)]))
        marks.append(words)
    if not marks:
        return []
    for node in graph.nodes():
        node.op = node.op.removeprefix("Stateless") if node.functions() else node.op
    asked = [str(main.add("VarIsInitializedOp", "taken", [_flag(main, n, [])]).output) for n in range(len(marks))]
    taken = [False] * len(marks)
    with closing(session_of(graph)) as session:
        for feed in feeds:
            with suppress(tf.errors.OpError):  # the check reports that
                session.run(targets, {spec.tensor: feed[name] for name, spec in graph.contract.inputs.items()})
            if all(taken := session.run(asked)):
                break
    return [words for words, seen in zip(marks, taken, strict=True) if not seen]


def _ways(graph: Graph, body: Body, outer: str) -> Iterator[tuple[str, Body]]:
    """Each function that may or may not run, and its description. One that only raises an error is left out."""
    for node in body:
        if node.op in WHILE_OPS:
            named = {node.attr("body"): "the body"}
        elif node.op in IF_OPS:
            named = dict(zip(branches(node), ("the false branch", "the true branch"), strict=True))
        else:
            named = {name: f"branch {n}" for n, name in enumerate(branches(node) if node.op in CASE_OPS else ())}
        for name, words in named.items():
            function = graph.functions[name]
            if not (node.op in IF_OPS and _only_asserts(function)):
                yield f"{words} of {outer}{node.name} ({node.op.removeprefix('Stateless')})", function
            yield from _ways(graph, function, f"{outer}{node.name}/")


def _only_asserts(body: Body) -> bool:
    return {node.op for node in body} - {"Placeholder", "Const", "Identity", "NoOp"} == {"Assert"}


def _switched_ways(body: Body) -> Iterator[tuple[str, Tensor]]:
    """Each TF1 branch or loop body, as its description and a Switch output that has a value only when it runs."""
    switches = {producer(body, node.inputs[1]): node for node in body if node.op == "Switch"}
    asserted = {producer(body, node.inputs[0]).node for node in body if node.op == "Assert"}
    guards = {producer(body, body.nodes[name].inputs[1]) for name in asserted if body.nodes[name].op == "Switch"}
    for condition, node in switches.items():
        if body.nodes[condition.node].op == "LoopCond":
            yield f"the body of {condition.node} (LoopCond)", Tensor(node.name, 1)
        elif condition not in guards:
            for port, way in enumerate(("false", "true")):
                yield f"the {way} branch of {node.name} (Switch)", Tensor(node.name, port)


def _flag(body: Body, number: int, after: list[str]) -> Tensor:
    handle = body.add("VarHandleOp", "flag", dtype=tf.bool, shape=tf.TensorShape([]), shared_name=f"way{number}")
    handle.after = after
    return handle.output


def _mark(body: Body, number: int, after: list[str]) -> str:
    value = body.add_constant("true", np.True_)
    body.nodes[value.node].after = list(after)
    return body.add("AssignVariableOp", "mark", [_flag(body, number, after), value], dtype=tf.bool).name
