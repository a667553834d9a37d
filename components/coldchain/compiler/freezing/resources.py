"""Where a graph's variables and tables go, and what is done to them there."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from coldchain.compiler.graph.calls import CASE_OPS, IF_OPS, WHILE_OPS
from coldchain.compiler.graph.flow import RELAY_OPS, Flow, Place
from coldchain.compiler.graph.model import Graph
from coldchain.compiler.graph.node import Node, Tensor, op_def
from coldchain.compiler.sources.base import Source
from coldchain.compiler.sources.in_session import TABLE_OPS

READ_OPS = frozenset(
    {"ReadVariableOp", "ResourceGather", "ResourceGatherNd", "VariableShape", "VarIsInitializedOp", "DisableCopyOnRead"}
)
_WRITE_PREFIXES = (
    "Assign", "Scatter", "Apply", "SparseApply", "CountUpTo", "StridedSliceAssign", "ResourceScatter", "ResourceApply",
    "ResourceSparseApply", "ResourceStridedSliceAssign", "ResourceCountUpTo", "RngReadAndSkip", "RngSkip", "Stateful",
    "LookupTableInsert", "LookupTableRemove", "LookupTableImport", "InitializeTable", "DestroyResourceOp",
)  # fmt: skip


@dataclass(frozen=True)
class Use:
    """A node that does something with a resource, which it gets as input number `index`."""

    scope: str
    node: Node
    index: int

    @property
    def writes(self) -> bool:
        return self.node.op.startswith(_WRITE_PREFIXES) and not self.node.functions()


class Resources:
    """A view of a graph as it is now. Make a new one after a change."""

    def __init__(self, graph: Graph, source: Source) -> None:
        self.graph, self.source, self.flow = graph, source, Flow(graph)
        self.roots = [node.name for node in graph.main if node.name in source.resources and node.op != "Const"]
        self.held: dict[Place, set[str]] = {
            place: {start.tensor.node for start in starts}
            for place, starts in self.flow.carriers(Place("", Tensor(name)) for name in self.roots).items()
        }
        self.uses: defaultdict[str, list[Use]] = defaultdict(list)
        for scope, body in self.flow.bodies.items():
            for node in body:
                if node.op in RELAY_OPS or node.op in IF_OPS | CASE_OPS | WHILE_OPS:
                    continue
                for index, tensor in enumerate(node.inputs):
                    for root in sorted(self.held.get(Place(scope, tensor), ())):
                        if not self.is_reference(root) or _takes_reference(node, index):
                            self.uses[root].append(Use(scope, node, index))

    def is_reference(self, root: str) -> bool:
        """Whether `root` is a TF1 reference variable, whose output any op may read as a plain value."""
        return self.graph.main.nodes[root].op in ("Variable", "VariableV2")

    def is_table(self, root: str) -> bool:
        by_use = any("Table" in use.node.op for use in self.uses[root])
        return by_use or self.graph.main.nodes[root].op.startswith(TABLE_OPS)

    def writes(self, root: str) -> list[Use]:
        return [use for use in self.uses[root] if use.writes]

    def dtype(self, root: str) -> Any:
        """A variable's element type, or None if nothing tells it."""
        for node in [self.graph.main.nodes[root], *(use.node for use in self.uses[root])]:
            if (dtype := node.attr("dtype")) not in (None, tf.resource):
                return dtype.base_dtype
        return tf.int64 if any(use.node.op.startswith("Rng") for use in self.uses[root]) else None

    def retype(self, dtypes: Mapping[str, Any]) -> None:
        """Make everything that carried the handle of one of these roots carry a plain value of the given type."""
        for place, roots in self.held.items():
            dtype = next((dtypes[root] for root in roots if root in dtypes), None)
            if dtype is not None and self.flow.sources.get(place):
                self._retype(place, dtype)

    def _retype(self, place: Place, dtype: Any) -> None:
        node, port = self.flow.node(place), place.tensor.port
        if node.op == "Placeholder":
            node.set(dtype=dtype, shape=tf.TensorShape(None))
            caller = self.flow.callers[place.scope][1]
            if caller.op not in WHILE_OPS:
                _set_item(caller, "Tin", self.flow.bodies[place.scope].inputs.index(node.name), dtype)
        elif node.op == "IdentityN" or node.functions():
            _set_item(node, "Tout" if node.op in IF_OPS | CASE_OPS else "T", port, dtype)
            if shapes := node.attr("output_shapes"):
                node.set(output_shapes=[tf.TensorShape(None if i == port else shape) for i, shape in enumerate(shapes)])
        else:
            node.op = node.op.removeprefix("Ref")
            node.set(T=dtype)


def _takes_reference(node: Node, index: int) -> bool:
    arguments = op_def(node.op).input_arg
    return index < len(arguments) and arguments[index].is_ref


def _set_item(node: Node, attr: str, index: int, dtype: Any) -> None:
    node.set(**{attr: [dtype if position == index else item for position, item in enumerate(node.attr(attr))]})
