"""Function calls: inlining them, and giving each loop or branch a function of its own."""

from coldchain.compiler.graph.model import Body, Graph
from coldchain.compiler.graph.node import Node, Tensor
from coldchain_registry.errors import Refused

CALL_OPS = frozenset({"PartitionedCall", "StatefulPartitionedCall"})
IF_OPS = frozenset({"If", "StatelessIf"})
CASE_OPS = frozenset({"Case", "StatelessCase"})
WHILE_OPS = frozenset({"While", "StatelessWhile"})
MAX_NESTING = 100


def branches(node: Node) -> list[str]:
    """The functions of an If or Case, in the order of the selector's values. Each takes `node.inputs[1:]`."""
    return [node.attr("else_branch"), node.attr("then_branch")] if node.op in IF_OPS else list(node.attr("branches"))


def inline_calls(graph: Graph) -> None:
    """Inline every call. Afterwards each function has one caller, and a name that depends only on the graph."""
    library, graph.functions = graph.functions, {}

    def expand(body: Body, depth: int) -> Body:
        if depth > MAX_NESTING:
            raise Refused(f"its functions are recursive, or nested more than {MAX_NESTING} deep.")
        results: dict[Tensor, Tensor] = {}
        framed = any(node.op.endswith(("Switch", "Enter")) for node in body)
        for node in body.in_order():
            if missing := [name for name in node.functions() if name not in library]:
                raise Refused(f"{node.name} calls the function {missing[0]}, which the file does not hold.")
            if node.op in CALL_OPS:
                function = expand(library[node.attr("f")].copy(), depth + 1)
                results |= splice(body, node, function, node.inputs, framed=framed)
                continue
            names = {}
            for name in dict.fromkeys(node.functions()):
                function = expand(library[name].copy(), depth + 1)
                names[name] = f"{node.op.lower()}_function_{len(graph.functions)}"
                graph.functions[names[name]] = function
            node.rename_functions(names)
        body.redirect(results)
        return body

    expand(graph.main, 0)
    graph.prune()


def splice(
    body: Body, call: Node, function: Body, arguments: list[Tensor], *, framed: bool = True
) -> dict[Tensor, Tensor]:
    """Move `function`'s nodes into `body` in place of `call`. Returns the mapping to pass to `body.redirect`.

    `framed` is whether the call may lie in a TF1 loop or branch.
    """
    # Nodes with no input start together with the call: after what it waited for, and in the same TF1 frame.
    start = body.add("NoOp", f"{call.name}/start")
    start.after = [*call.after, *(body.anchor(tensor) for tensor in call.inputs[:1] if framed)]
    scope = "" if "PartitionedCall" in call.name.rpartition("/")[2] else f"{call.name}/"
    names = body.adopt(function, scope)
    for node in function:
        node.after += [] if node.inputs else [start.name]
    for name, argument in zip(function.inputs, arguments, strict=True):
        function.nodes[name].become("Identity", [argument], T=function.nodes[name].attr("dtype"))
    effects = [names[name] for name in function.effects]
    for name in function.outputs:
        function.nodes[name].after += [effect for effect in effects if effect != names[name]]
    call.become("NoOp", []).after = [start.name, *effects]
    return {Tensor(call.name, port): Tensor(names[name]) for port, name in enumerate(function.outputs)}
