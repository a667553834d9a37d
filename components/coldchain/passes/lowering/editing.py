"""The edits that lowering passes share. They assume a graph with no control inputs."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from coldchain.arrays import Array
from coldchain.graph.evaluate import evaluate
from coldchain.graph.graphdef import from_graph_def, is_stateful
from coldchain.graph.model import Body, Graph
from coldchain.graph.node import Node, Shape, Tensor
from coldchain.graph.shapes import Shapes

Rule = Callable[..., Any]
"""Takes a node and its inputs as TensorFlow tensors, and returns its new output or outputs, or None to leave it."""

_LARGEST_VISIBLE_CONSTANT = 256


def apply_rules(graph: Graph, rules: Mapping[str, Rule]) -> bool:
    """Replace each node whose op has a rule by what the rule builds."""
    changed = False
    for body in graph.bodies():
        nodes = [node for node in body if node.op in rules]
        shapes = Shapes(graph, body)
        moved: dict[Tensor, Tensor] = {}
        for node in nodes:
            results = build(graph, body, node.name, lambda *inputs: rules[node.op](node, *inputs), node.inputs, shapes)  # noqa: B023
            moved |= {Tensor(node.name, port): result for port, result in enumerate(results)}
        body.redirect(moved)
        changed |= bool(moved)
    return changed


def build(
    graph: Graph,
    body: Body,
    scope: str,
    code: Callable[..., Any],
    inputs: Sequence[Tensor],
    shapes: Shapes,
    specs: Mapping[int, Any] | None = None,
) -> list[Tensor]:
    """Add to `body` what the TensorFlow function `code` makes of `inputs`. It sees the values of small constants.

    `specs` gives the type and shape of inputs, by position, where they are about to change.
    """
    specs = specs or {}
    with tf.Graph().as_default() as traced:
        given = [
            tf.compat.v1.placeholder(specs[i].dtype, specs[i].shape) if i in specs else _stand_in(body, tensor, shapes)
            for i, tensor in enumerate(inputs)
        ]
        results = code(*given)
        if results is None:
            return []
        outputs = [tf.identity(result).op.name for result in tf.nest.flatten(results)]
    fragment = from_graph_def(traced.as_graph_def())
    fragment.main.inputs, fragment.main.outputs = [tensor.op.name for tensor in given], outputs
    for node in fragment.nodes():
        node.after = []
    fragment.prune()
    return inline(graph, body, fragment.main, inputs, scope, fragment.functions)


def _stand_in(body: Body, tensor: Tensor, shapes: Shapes) -> Any:
    value = body.constant(tensor)
    if value is not None and value.size <= _LARGEST_VISIBLE_CONSTANT:
        return tf.constant(value, body.dtype(tensor))
    return tf.compat.v1.placeholder(body.dtype(tensor), shapes[tensor])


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


def producer(body: Body, tensor: Tensor) -> Tensor:
    """`tensor`, seen through Identity nodes."""
    while body.nodes[tensor.node].op == "Identity":
        tensor = body.nodes[tensor.node].inputs[0]
    return tensor


def operands(body: Body, tensor: Tensor, *ops: str) -> list[Tensor]:
    """The inputs of the node that makes `tensor` if it is one of `ops`, and otherwise none."""
    node = body.nodes[tensor.node]
    return list(node.inputs) if node.op in ops else []


def computed(graph: Graph, body: Body, given: Mapping[Tensor, Array], wanted: Sequence[Tensor]) -> list[Array] | None:
    """The values of `wanted`, if `given` and constants decide them."""
    known = dict(given)
    needed = body.ancestors(
        [tensor.node for tensor in wanted if tensor not in known],
        lambda node: [tensor.node for tensor in node.inputs if tensor not in known],
    )
    for node in (node for node in body.in_order() if node.name in needed):
        inputs = [known[tensor] for tensor in node.inputs]
        if node.value is not None or node.op == "Identity":
            results: list[Array] | None = inputs if node.value is None else [node.value]
        elif node.op == "Placeholder" or node.functions() or "TensorList" in node.op or is_stateful(node, graph):
            return None
        else:
            results = evaluate(node, inputs)
        if not results:
            return None
        known |= {Tensor(node.name, port): result for port, result in enumerate(results)}
    return [known[tensor] for tensor in wanted]


def sizes_of(tensor: Any) -> list[Any]:
    """In a rule: each size of a tensor of known rank, as a number where it is fixed."""
    return [tf.shape(tensor)[axis] if size is None else size for axis, size in enumerate(tensor.shape)]


def common_shape(first: Shape, second: Shape) -> Shape:
    """The most exact shape that both fit."""
    if first is None or second is None or len(first) != len(second):
        return None
    return tuple(size if size == other else None for size, other in zip(first, second, strict=True))
