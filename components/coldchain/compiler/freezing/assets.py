"""Replace each read of a file with a constant name by the file's bytes."""

import os
from pathlib import Path

from coldchain.compiler.graph.flow import Flow, Place
from coldchain.compiler.graph.graphdef import require_within_limit
from coldchain.compiler.graph.model import Graph
from coldchain.runtimes.arrays import as_array
from coldchain_registry.errors import Refused


def inline_assets(graph: Graph) -> None:
    if "ReadFile" not in graph.op_counts():
        return
    flow = Flow(graph)
    names = set()
    for scope, body in flow.bodies.items():
        for node in body:
            place = Place(scope, node.inputs[0]) if node.op == "ReadFile" else None
            if place is None or (name := flow.constant(place)) is None:
                continue
            path = Path(os.fsdecode(name.item()))
            try:
                require_within_limit(path.stat().st_size)
                content = path.read_bytes()
            except OSError as error:
                raise Refused(f"{node.name} reads {path.name}, which cannot be opened: {error.strerror}.") from error
            names |= flow.origins(place)
            node.after.append(body.anchor(node.inputs[0]))
            node.become_constant(as_array(content))
    for place in names:  # a loop may still carry the path along, although nothing opens it now
        flow.node(place).become_constant(as_array(b""))
