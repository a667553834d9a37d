"""The steps of freezing, in order."""

from dataclasses import dataclass

from coldchain.compiler.freezing.assets import inline_assets
from coldchain.compiler.freezing.dead_branches import drop_dead_branches
from coldchain.compiler.freezing.drop_control_edges import drop_control_edges
from coldchain.compiler.freezing.groups import split_groups
from coldchain.compiler.freezing.resources import Resources
from coldchain.compiler.freezing.state import make_state_explicit, stateless_runner
from coldchain.compiler.freezing.tables import freeze_tables
from coldchain.compiler.freezing.variables import freeze_variables
from coldchain.compiler.freezing.writes import drop_dead_writes
from coldchain.compiler.graph.inputs_outputs import infer_output_shapes
from coldchain.compiler.graph.model import Graph
from coldchain.compiler.sources.base import Source
from coldchain.compiler.sources.in_session import TABLE_OPS
from coldchain.compiler.sources.safety import VARIABLE_OPS
from coldchain.runtimes.arrays import Arrays, Runner
from coldchain_registry.errors import Refused

# Resources that an op creates afresh on each call, and that no other call sees.
_PER_CALL = ("TensorArray", "Stack")


@dataclass(frozen=True)
class Frozen:
    graph: Graph
    reference: Runner
    """The source, called with the inputs and outputs of `graph`."""
    initial_state: Arrays


def freeze_source(source: Source, *, explicit_state: bool = False) -> Frozen:
    """Freeze a source. Do this before running it, since a call may change its variables."""
    graph = source.graph.copy()
    for node in graph.nodes():
        if node.op == "PlaceholderWithDefault":
            node.become("Identity", node.inputs, T=node.attr("dtype"))
        elif node.op in ("StopGradient", "PreventGradient"):
            node.become("Identity", node.inputs, T=node.attr("T"))
    inline_assets(graph)
    # A flag kept in a variable can decide that a branch is dead, and with it the only write to another variable.
    changed = True
    while changed:
        changed = drop_dead_branches(graph)
        changed |= drop_dead_writes(Resources(graph, source))
        changed |= freeze_variables(Resources(graph, source))
    state = make_state_explicit(graph, source, allowed=explicit_state)
    freeze_tables(Resources(graph, source))
    split_groups(graph, "Conv3D")
    while drop_control_edges(graph):
        graph.prune()
    graph.prune()
    _require_self_contained(graph)
    infer_output_shapes(graph)
    initial = {item.input: item.initial for item in state}
    return Frozen(graph, stateless_runner(source, state) if state else source.run, initial)


def _require_self_contained(graph: Graph) -> None:
    filled = {
        node.inputs[0].node for node in graph.nodes() if node.op.startswith(("LookupTableImport", "InitializeTable"))
    }
    for body in graph.bodies():
        for node in body:
            creates_resource = not node.inputs and any(dtype.name == "resource" for _, dtype in node.outputs())
            if (
                node.name in body.inputs
                or node.op.startswith(_PER_CALL)
                or (node.op.startswith(TABLE_OPS) and node.name in filled)
            ):
                continue
            if creates_resource or node.op in VARIABLE_OPS or node.op.startswith(TABLE_OPS):
                readers = ", ".join(sorted({reader.op for reader in body.consumers()[node.name]}))
                raise Refused(
                    f"{node.name} is a resource that cannot be made a constant; {readers} uses it.\n"
                    "  Cut that part off with --input or --output."
                )
