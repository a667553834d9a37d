"""Two frozen graphs as one, where the second reads what the first gives."""

from collections.abc import Mapping

from coldchain.compiler.graph.inputs_outputs import apply_contract, infer_output_shapes
from coldchain.compiler.graph.model import Body, Graph
from coldchain.compiler.graph.node import Tensor
from coldchain_registry.bundle import Contract


def absorb(graph: Graph, piece: Graph, scope: str) -> tuple[dict[str, str], dict[str, str]]:
    """Copy `piece` into `graph`, unconnected, under `scope`. Returns the nodes of its inputs and of its outputs."""
    piece = piece.copy()
    taken = Body(dict.fromkeys(graph.functions))  # type: ignore[arg-type]
    functions = {name: taken.fresh_name(f"{scope}_{name}_") for name in piece.functions}
    for node in piece.nodes():
        node.rename_functions(functions)
    graph.functions |= {functions[name]: function for name, function in piece.functions.items()}
    names = graph.main.adopt(piece.main, f"{scope}/")
    inputs, outputs = input_output_nodes(piece)
    return {name: names[node] for name, node in inputs.items()}, {name: names[node] for name, node in outputs.items()}


def input_output_nodes(graph: Graph) -> tuple[dict[str, str], dict[str, str]]:
    contract, body = graph.contract, graph.main
    return dict(zip(contract.inputs, body.inputs, strict=True)), dict(zip(contract.outputs, body.outputs, strict=True))


def connect(graph: Graph, placeholder: str, to: str) -> None:
    node = graph.main.nodes[placeholder]
    node.become("Identity", [Tensor(to)], T=node.attr("dtype"))


def set_inputs_outputs(graph: Graph, contract: Contract, inputs: Mapping[str, str], outputs: Mapping[str, str]) -> None:
    """Give the graph new inputs and outputs, and drop what they do not need."""
    graph.main.inputs = [inputs[name] for name in contract.inputs]
    graph.main.outputs = [outputs[name] for name in contract.outputs]
    graph.prune()
    apply_contract(graph, contract)
    infer_output_shapes(graph)
