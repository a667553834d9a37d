"""Turning a written variable into tensors: each write computes the next value, and each read takes the latest.

A TF2 loop or branch that writes the variable counts as one write, whose result is the value that it ends with.
"""

from typing import Any

import numpy as np
import tensorflow as tf

from coldchain.compiler.freezing.resources import READ_OPS, Resources
from coldchain.compiler.freezing.variables import read_from_value
from coldchain.compiler.graph.calls import WHILE_OPS, branches
from coldchain.compiler.graph.flow import Place
from coldchain.compiler.graph.model import Body
from coldchain.compiler.graph.node import Node, Tensor

_WHOLE = {"Assign": "Identity", "AssignAdd": "AddV2", "AssignSub": "Sub"}
_SCATTERS = {f"Scatter{nd}{kind}": f"TensorScatter{kind}" for nd in ("", "Nd") for kind in ("Update", "Add", "Sub")}
_SLICE = "StridedSliceAssign"


def _kind(node: Node) -> str:
    """A write's op, the same for resource and reference variables."""
    return node.op.removeprefix("Resource").removesuffix("VariableOp")


class WrittenVariable:
    def __init__(self, resources: Resources, root: str) -> None:
        self.resources, self.root, self.bodies = resources, root, resources.flow.bodies
        self.writes: dict[str, dict[str, Node]] = {}
        """For each scope, the nodes that write the variable, themselves or in a function that they call."""
        for use in resources.writes(root):
            scope, node = use.scope, use.node
            self.writes.setdefault(scope, {})[node.name] = node
            while scope:
                scope, node = resources.flow.callers[scope]
                self.writes.setdefault(scope, {})[node.name] = node

    def obstacle(self) -> str | None:
        """What prevents `functionalize`, if anything."""
        if self.resources.is_table(self.root):
            return "it is a lookup table"
        if any(self.root in roots and len(roots) > 1 for roots in self.resources.held.values()):
            return "the model chooses between variables as it runs"
        for use in self.resources.uses[self.root]:
            if use.node.op not in READ_OPS and _kind(use.node) not in (*_WHOLE, *_SCATTERS, _SLICE):
                return f"{use.node.op} has no stateless equivalent"
        for scope, writes in self.writes.items():
            body, direct = self.bodies[scope], {node.name for node, _ in self._accesses(scope)}
            conditional = body.descendants(node.name for node in body if node.op.endswith("Switch"))
            for name, node in writes.items():
                if node.op in WHILE_OPS and node.attr("cond") in self.writes:
                    return "the write is inside a loop's condition"
                if name not in direct or _may_be_skipped(body, node, conditional):
                    return "the write is inside a TF1 loop or branch"
                if unordered := direct - body.ancestors([name]) - body.descendants([name]):
                    return f"the graph does not say whether {min(unordered)} or {name} runs first"
        return None

    def functionalize(self, dtype: Any) -> Tensor:
        """Rewrite the variable's reads and writes, and return its value after the call."""
        last = self._chain("", dtype)
        for use in self.resources.uses[self.root]:
            if use.writes:
                _write_to_value(self.bodies[use.scope], use.node, dtype)
            else:
                read_from_value(self.bodies[use.scope], use, dtype)
        return last

    def _holds(self, scope: str, tensor: Tensor) -> bool:
        return self.root in self.resources.held.get(Place(scope, tensor), ())

    def _entries(self, scope: str) -> list[Tensor]:
        names = self.bodies[scope].inputs if scope else [self.root]
        return [Tensor(name) for name in names if self._holds(scope, Tensor(name))]

    def _accesses(self, scope: str) -> list[tuple[Node, int]]:
        """The nodes that take the variable itself, each with the input that it takes it as."""
        relay = "RefIdentity" if self.resources.is_reference(self.root) else "Identity"
        aliases, found = set(self._entries(scope)), []
        for node in self.bodies[scope].in_order():
            taken = [(node, index) for index, tensor in enumerate(node.inputs) if tensor in aliases]
            if taken and (node.op == relay or node.functions()):
                results = (Tensor(node.name, port) for port in range(len(node.outputs())))
                aliases.update(tensor for tensor in results if self._holds(scope, tensor))
            found += taken if node.op != relay else []
        return found

    def _chain(self, scope: str, dtype: Any) -> Tensor:
        """Give each access the result of the last write before it. Returns the value that the scope ends with."""
        body, accesses, first = self.bodies[scope], self._accesses(scope), self._entries(scope)[0]
        writes = sorted(self.writes.get(scope, {}).values(), key=lambda node: len(body.ancestors([node.name])))
        steps = [(self._result(scope, write, dtype), body.descendants([write.name]) - {write.name}) for write in writes]
        for node, index in accesses:
            node.inputs[index] = next((value for value, later in steps[::-1] if node.name in later), first)
        return steps[-1][0] if steps else first

    def _result(self, scope: str, write: Node, dtype: Any) -> Tensor:
        if write.op in WHILE_OPS:
            step, last = self.bodies[write.attr("body")], self._chain(write.attr("body"), dtype)
            ports = [port for port, tensor in enumerate(write.inputs) if self._holds(scope, tensor)]
            for port in ports:
                step.nodes[step.outputs[port]].inputs = [last]
            return Tensor(write.name, ports[0])
        if not write.functions():
            return write.output
        for name in branches(write):
            side, last = self.bodies[name], self._chain(name, dtype)
            side.outputs.append(side.add("Identity", "written", [last], T=dtype).name)
        write.set(Tout=[*write.attr("Tout"), dtype], output_shapes=[])
        return Tensor(write.name, len(write.outputs()) - 1)


def _may_be_skipped(body: Body, node: Node, conditional: set[str]) -> bool:
    """Whether a node lies inside a TF1 loop or branch, rather than after one."""

    def inside(item: Node) -> list[str]:
        earlier = [*(tensor.node for tensor in item.inputs), *item.after]
        return [] if item.op.endswith(("Exit", "Merge")) else [name for name in earlier if name in conditional]

    return any(body.nodes[name].op.endswith("Switch") for name in body.ancestors([node.name], inside))


def _write_to_value(body: Body, node: Node, dtype: Any) -> None:
    kind = _kind(node)
    if kind == _SLICE:
        node.op = "TensorStridedSliceUpdate"
    elif kind in _WHOLE:
        node.become(_WHOLE[kind], node.inputs[1:] if kind == "Assign" else node.inputs, T=dtype)
    else:
        value, indices, updates = node.inputs
        index_type = node.attr("Tindices")
        if "Nd" not in kind:
            axis = body.add_constant(f"{node.name}/axis", np.int32(-1), beside=indices)
            indices = body.add("ExpandDims", f"{node.name}/rows", [indices, axis], T=index_type, Tdim=tf.int32).output
        node.become(_SCATTERS[kind], [value, indices, updates], T=dtype, Tindices=index_type)
