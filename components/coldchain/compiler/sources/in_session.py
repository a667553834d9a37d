"""A source that runs in a TF1 session: how TF1 SavedModels, Hub modules, checkpoints and GraphDefs are opened."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from coldchain.compiler.graph.calls import inline_calls
from coldchain.compiler.graph.errors import brief
from coldchain.compiler.graph.graphdef import from_skeleton
from coldchain.compiler.graph.inputs_outputs import cut
from coldchain.compiler.graph.model import Graph
from coldchain.compiler.graph.node import Node, Shape, Tensor, decode_shape
from coldchain.compiler.graph.session import session_runner
from coldchain.compiler.graph.shapes import Shapes
from coldchain.compiler.memory import require_memory
from coldchain.compiler.sources.base import HandleOp, Source
from coldchain.compiler.sources.choose_inputs_outputs import choose_contract
from coldchain.compiler.sources.safety import VARIABLE_OPS, scan_call, variable_bytes
from coldchain.compiler.sources.session_start import Saved, feeds_in, start_session
from coldchain.config.recipe import Recipe
from coldchain.runtimes.arrays import as_array
from coldchain_registry.errors import Refused

TABLE_OPS = ("HashTable", "MutableHashTable", "MutableDenseHashTable")


def session_source(saved: Saved, recipe: Recipe) -> Source:
    whole = from_skeleton(saved.graph_def)
    for node in whole.main:
        if absent := [name for name in [*(t.node for t in node.inputs), *node.after] if name not in whole.main.nodes]:
            raise Refused(f"its graph is incomplete: {node.name} reads {absent[0]}, which is not in it.")
    assets = {name: path for name, path in saved.assets.items() if name in whole.main.nodes}
    for name, path in assets.items():
        whole.main.nodes[name].become_constant(path)
    contract, pins = choose_contract(whole.main, saved.signature, recipe, lambda tensor: _shape(saved, whole, tensor))
    inputs = {
        name: spec
        if spec.shape is not None
        else spec.model_copy(update={"shape": _shape(saved, whole, Tensor.parse(spec.tensor))})
        for name, spec in contract.inputs.items()
    }
    contract = contract.model_copy(update={"inputs": inputs})
    graph = whole.copy()
    cut(graph, contract, pins)
    inline_calls(graph)
    scan_call(graph, saved.home, recipe.trust_source)
    require_memory(graph.weight_bytes() + variable_bytes(graph.main), recipe)

    resources = _resources(graph)
    # Cutting renames a node whose name an input or an output takes.
    originals = {name: name if name in whole.main.nodes else name.rpartition("/inner")[0] for name in resources}
    originals = {name: original for name, original in originals.items() if original in whole.main.nodes}
    shared = {name: node for name, node in resources.items() if name not in originals and node.attr("shared_name")}
    session = start_session(saved, whole, contract, pins, sorted(originals.values()), assets, recipe.trust_source)

    def handle(name: str) -> Any:
        if name in originals:
            return session.graph.get_tensor_by_name(f"{originals[name]}:0")
        # A function made this handle. Any other with the same shared name leads to the same resource.
        node = shared[name]
        return getattr(tf.raw_ops, node.op)(**{key: node.attr(key) for key in node.attrs})

    def on_handles(requests: Sequence[tuple[str, HandleOp]]) -> list[Any]:
        with session.graph.as_default():
            fetches = [op(handle(name)) for name, op in requests]
        try:
            # Copied, because a result may share its memory with a variable that the next call updates in place.
            return list(tf.nest.map_structure(lambda value: as_array(value).copy(), session.run(fetches)))
        except tf.errors.FailedPreconditionError as error:
            raise Refused(
                f"it has a variable or table with no saved contents: {brief(error, 200)}\n"
                "  Name the checkpoint or the SavedModel that holds them, rather than the bare graph."
            ) from error

    fixed = {str(tensor): value for tensor, value in pins.items()} | feeds_in(assets, session)
    run = session_runner(session, contract, fixed)
    names = originals | {name: node.attr("shared_name") for name, node in shared.items()}
    return Source(saved.format, graph, run, names, on_handles)


def _resources(graph: Graph) -> dict[str, Node]:
    """The nodes that make variables and tables. Those that share a name, and so a resource, are merged into one."""
    found: dict[tuple[str, str, str], Node] = {}
    duplicates = {}
    for node in graph.main:
        if node.op in VARIABLE_OPS or node.op.startswith(TABLE_OPS):
            first = found.setdefault(
                (node.op, node.attr("container"), node.attr("shared_name") or node.name), node.copy()
            )
            if first.name != node.name:
                duplicates[node.output] = first.output
    graph.main.redirect(duplicates, {duplicate.node: first.node for duplicate, first in duplicates.items()})
    graph.prune()
    return {node.name: node for node in found.values()}


def _shape(saved: Saved, whole: Graph, tensor: Tensor) -> Shape:
    proto = next(proto for proto in saved.graph_def.message.node if proto.name == tensor.node)
    if "_output_shapes" in proto.attr and tensor.port < len(recorded := proto.attr["_output_shapes"].list.shape):
        return decode_shape(recorded[tensor.port])
    part = whole.copy()
    part.main.outputs = [tensor.node]
    part.prune()
    try:
        return Shapes(part)[tensor]
    except (ValueError, AttributeError, tf.errors.OpError):  # what lies before a cut need not even load
        return None
