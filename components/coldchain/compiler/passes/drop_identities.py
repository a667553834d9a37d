"""Drop nodes that only hand on their input, among them the gradient markers left over from training.

A body's inputs and outputs stay. So does an Identity that waits for something or is waited for, or that reads a TF1
Switch: those carry control flow.
"""

from coldchain.compiler.graph.model import Graph
from coldchain.compiler.graph.node import Tensor

_PASS_THROUGH = frozenset({"Identity", "IdentityN", "StopGradient", "PreventGradient", "Snapshot"})


def drop_identities(graph: Graph) -> bool:
    changed = False
    for body in graph.bodies():
        kept = body.boundary | {name for node in body for name in node.after}
        sources = {
            Tensor(node.name, port): tensor
            for node in body
            if node.op in _PASS_THROUGH and not node.after and node.name not in kept
            for port, tensor in enumerate(node.inputs)
            if body.nodes[tensor.node].op not in ("Switch", "RefSwitch")
        }
        body.redirect(sources)
        changed |= any(
            all(Tensor(name, port) in sources for port in range(len(body.nodes[name].inputs))) for name, _ in sources
        )
    return changed
