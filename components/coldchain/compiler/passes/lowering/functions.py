"""Moving nodes into and out of functions. Unlike `graph.calls`, this assumes a graph with no control inputs."""

from collections.abc import Iterable, Mapping, Sequence

import tensorflow as tf

from coldchain.compiler.graph.model import Body, Graph
from coldchain.compiler.graph.node import Node, Tensor


def inline(
    graph: Graph,
    body: Body,
    function: Body,
    arguments: Sequence[Tensor],
    scope: str,
    library: Mapping[str, Body],
    constants: dict[str, str] | None = None,
) -> list[Tensor]:
    """Copy `function` into `body` and return its results. Calls that share `constants` share one copy of each."""
    given = {Tensor(name): argument for name, argument in zip(function.inputs, arguments, strict=True)}
    names = dict(constants or {})

    def placed(tensor: Tensor) -> Tensor:
        return given.get(tensor) or Tensor(names[tensor.node], tensor.port)

    for original in function.in_order():
        if original.output in given or original.name in names:
            continue
        if original.op == "Identity":
            given[original.output] = placed(original.inputs[0])
            continue
        node = original.copy()
        node.name = names[original.name] = body.fresh_name(f"{scope}/{original.name}")
        node.inputs = [placed(tensor) for tensor in original.inputs]
        copy_functions(graph, node, library)
        body.nodes[node.name] = node
        if constants is not None and node.op == "Const":
            constants[original.name] = node.name
    return [placed(Tensor(name)) for name in function.outputs]


def copy_functions(graph: Graph, node: Node, library: Mapping[str, Body]) -> None:
    """Give a copied node functions of its own, since each function has one caller."""
    names = {}
    for name in dict.fromkeys(node.functions()):
        function = library[name].copy()
        for inner in function:
            copy_functions(graph, inner, library)
        names[name] = add_function(graph, function)
    node.rename_functions(names)


def add_function(graph: Graph, function: Body) -> str:
    number = len(graph.functions)
    while (name := f"function_{number}") in graph.functions:
        number += 1
    graph.functions[name] = function
    return name


def outline(graph: Graph, body: Body, arguments: Sequence[Iterable[Tensor]], results: Sequence[Tensor]) -> Body:
    """A function that computes `results` as `body` does. Each argument stands for one or more of its tensors."""
    aliases = [list(tensors) for tensors in arguments]
    given = {tensor for tensors in aliases for tensor in tensors}
    needed = body.ancestors(
        [result.node for result in results if result not in given],
        lambda node: [tensor.node for tensor in node.inputs if tensor not in given],
    )
    function = Body({name: body.nodes[name].copy() for name in sorted(needed)})
    for node in function:
        copy_functions(graph, node, graph.functions)
    taken = Body(dict.fromkeys({tensor.node for tensor in given}, Node("", "")) | function.nodes)
    stand_ins: dict[Tensor, Tensor] = {}
    for tensors in aliases:
        node = taken.add("Placeholder", "argument", dtype=body.dtype(tensors[0]), shape=tf.TensorShape(None))
        function.nodes[node.name] = node
        function.inputs.append(node.name)
        stand_ins |= dict.fromkeys(tensors, node.output)
    for result in results:
        node = taken.add("Identity", "result", [result], T=body.dtype(result))
        function.nodes[node.name] = node
        function.outputs.append(node.name)
    function.redirect(stand_ins)
    return function
