"""Write a Case as a chain of Ifs. An index out of range takes the last branch, as in TensorFlow."""

import numpy as np
import tensorflow as tf

from coldchain.compiler.graph.calls import CASE_OPS, branches
from coldchain.compiler.graph.model import Body, Graph
from coldchain.compiler.graph.node import Node, Tensor, function_attr
from coldchain.compiler.passes.lowering.functions import add_function, inline, outline


def branches_for_case(graph: Graph) -> bool:
    cases = [(body, node) for body in graph.bodies() for node in body if node.op in CASE_OPS]
    for body, node in cases:
        _split(graph, body, node)
    return bool(cases)


def _split(graph: Graph, body: Body, node: Node) -> None:
    index, *arguments = node.inputs
    ports = range(len(node.outputs()))
    names = branches(node)
    results = inline(graph, body, graph.functions[names[-1]], arguments, node.name, graph.functions)
    for number, name in reversed(list(enumerate(names[:-1]))):
        taken = inline(graph, body, graph.functions[name], arguments, node.name, graph.functions)
        given = list(dict.fromkeys([index, *arguments]))
        then, otherwise = (
            function_attr(add_function(graph, outline(graph, body, [[tensor] for tensor in given], side)))
            for side in (taken, results)
        )
        chosen = body.add("Equal", node.name, [index, body.add_constant(node.name, np.int32(number))], T=tf.int32)
        types = {"Tcond": tf.bool, "Tin": [body.dtype(tensor) for tensor in given], "Tout": node.attr("Tout")}
        branch = body.add("If", node.name, [chosen.output, *given], then_branch=then, else_branch=otherwise, **types)
        results = [Tensor(branch.name, port) for port in ports]
    body.redirect({Tensor(node.name, port): results[port] for port in ports})
