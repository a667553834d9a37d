"""What must be refused before any of a graph is run: file access, Python callbacks and unknown ops."""

import math
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from coldchain.compiler.graph.calls import inline_calls
from coldchain.compiler.graph.flow import Flow, Place
from coldchain.compiler.graph.model import Graph
from coldchain.compiler.graph.node import Node, op_def
from coldchain.compiler.sources.choose_inputs_outputs import unknown_ops
from coldchain.compiler.sources.guess_inputs_outputs import DATA_FEEDS
from coldchain.runtimes.arrays import Array, as_array
from coldchain_registry.errors import Refused

VARIABLE_OPS = frozenset({"Variable", "VariableV2", "VarHandleOp"})
_CALLBACKS = frozenset({"PyFunc", "PyFuncStateless", "EagerPyFunc"})
# Ops that read one named file, and which of their inputs is the name.
_READERS = {
    "ReadFile": 0,
    "InitializeTableFromTextFile": 1,
    "InitializeTableFromTextFileV2": 1,
    "TextLineDataset": 0,
    "TFRecordDataset": 0,
    "TFRecordDatasetV2": 0,
    "Restore": 0,
    "RestoreSlice": 0,
    "RestoreV2": 0,
}
# Any other op with one of these in its name reaches files or the network in ways that cannot be followed.
_OUTSIDE = (
    "File", "Save", "Checkpoint", "Reader", "Writer", "RecordInput", "RecordDataset", "CSVDataset", "SqlDataset",
    "LMDB", "LoadDataset", "CacheDataset", "SnapshotDataset", "SnapshotChunk", "SnapshotNested", "ToTFRecord",
    "DataService", "RegisterDataset", "Debug", "Rpc", "ImmutableConst", "LoadAndRemap", "VocabRemapping", "Abort",
)  # fmt: skip
_HARMLESS = frozenset({"DebugGradientIdentity", "ShardedFilename", "ShardedFilespec"})


def scan_call(graph: Graph, home: Path, trusted: bool) -> None:
    """Refuse a cut, inlined graph that cannot be frozen at all, or may not be run."""
    for node in graph.nodes():
        if node.op.startswith(DATA_FEEDS):
            raise Refused(
                f"it takes its data from an input pipeline, at {node.name}.\n"
                f"  Cut it there with --input {node.name}:0, and likewise for any other tensor of the batch."
            )
        if node.op in _CALLBACKS:
            raise Refused(
                f"{node.name} calls back into Python ({node.op}), and that function is not in the file.\n"
                "  Write it with TensorFlow ops, or cut it off with --input or --output."
            )
    _scan(graph, home, trusted)


def scan_set_up(graph: Graph, roots: Iterable[str], fed: Mapping[str, Array], home: Path, trusted: bool) -> None:
    """Refuse a graph whose loading ops, the nodes `roots`, may not be run. `fed` holds the paths that they get."""
    graph = graph.copy()
    graph.main.inputs, graph.main.outputs, graph.main.effects = [], [], list(roots)
    for name, value in fed.items():
        graph.main.nodes[name].become_constant(value)
    graph.prune()
    inline_calls(graph)
    _scan(graph, home, trusted)


def variable_bytes(nodes: Iterable[Node]) -> int:
    variables = (node for node in nodes if node.op in VARIABLE_OPS)
    return sum(
        math.prod(size or 0 for size in node.attr("shape") or ()) * node.attr("dtype").size for node in variables
    )


def asset_path(home: Path, name: str) -> Array:
    return as_array(os.fsencode(home / "assets" / name))


def _scan(graph: Graph, home: Path, trusted: bool) -> None:
    if unknown := [node for node in graph.nodes() if op_def(node.op) is None]:
        raise unknown_ops(unknown)
    if trusted:
        return
    flow = Flow(graph)
    for scope, body in flow.bodies.items():
        for node in body:
            if node.op in _READERS:
                paths = _paths(flow, Place(scope, node.inputs[_READERS[node.op]]))
                outside = [path for path in paths or () if not path.resolve().is_relative_to(home.resolve())]
                if paths is None or outside:
                    what = outside[0] if outside else "a file that is named only when it runs"
                    raise needs_trust(f"{node.name} ({node.op}) reads {what}, which is not one of its own assets")
            elif node.op == "PrintV2" and node.attr("output_stream").startswith("file:"):
                raise needs_trust(f"{node.name} writes to {node.attr('output_stream')}")
            elif node.op not in _HARMLESS and any(word in node.op for word in _OUTSIDE):
                raise needs_trust(f"{node.name} ({node.op}) reads or writes files")


def _paths(flow: Flow, place: Place) -> list[Path] | None:
    """Every path that a tensor can hold, or None if that cannot be told."""
    paths: list[Path] = []
    for origin in flow.origins(place):
        node = flow.node(origin)
        if node.op == "ReadVariableOp":  # TF2 keeps an asset's path in a variable that the loader assigns
            handles = flow.origins(Place(origin.scope, node.inputs[0]))
            writes = [item for item in flow.graph.main if item.op == "AssignVariableOp"]
            values = [
                flow.constant(Place("", w.inputs[1])) for w in writes if flow.origins(Place("", w.inputs[0])) == handles
            ]
        else:
            values = [node.value]
        if not values or any(value is None for value in values):
            return None
        names = [os.fsdecode(item) for value in values if value is not None for item in value.ravel()]
        if any("://" in name or "\0" in name for name in names):
            return None
        paths += map(Path, names)
    return paths


def needs_trust(what: str) -> Refused:
    return Refused(f"{what}.\n  Pass --trust-source if you trust whoever made the model.")
