"""What a graph tells of the values that an input takes, by the ops that read it."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from coldchain.compiler.graph.flow import Flow, Place
from coldchain.compiler.graph.model import Graph
from coldchain.compiler.graph.node import Node, Tensor
from coldchain.runtimes.arrays import Array, is_float

# Ops whose results hold values of their first input, or of any input.
_MOVE_FIRST = frozenset(
    """Reshape ExpandDims Squeeze StridedSlice Slice Transpose Unpack Tile Pad PadV2 ReverseV2 ReverseSequence Gather
    GatherV2 GatherNd Unique SplitV TensorListFromTensor TensorListGetItem TensorArrayReadV3""".split()  # noqa: SIM905
)
_MOVE_ANY = frozenset({"ConcatV2", "Pack", "Select", "SelectV2", "Split", "SparseFillEmptyRows", "SparseToDense"})
MOVING = _MOVE_FIRST | _MOVE_ANY
_KEEP_SHAPE = frozenset({"Cast", "Mul", "Sub", "Add", "AddV2", "RealDiv", "StopGradient", "EnsureShape"})
_KERNEL_AXES = {"MatMul": 2, "BatchMatMulV2": 2, "Conv2D": 4, "DepthwiseConv2dNative": 4, "Conv3D": 5}
SIZE_ARGUMENTS = {"Fill": 0, "Range": 1, "Tile": 1, "BroadcastTo": 1, "Pad": 1, "PadV2": 1, "RandomUniform": 0}
_LEAST_PENALTY = 1000  # what a mask takes off the scores of the places that it hides
_SETTING = re.compile(r"(?i)keep|dropout|(?<![a-z])rate|phase|is_training|thresh")
_EXAMPLE_OPS = ("ParseExample", "ParseExampleV2", "ParseSingleExample")


@dataclass
class Hint:
    rows: int | None = None
    """The values are ids in a table of this many rows."""
    keys: list[Array] = field(default_factory=list)
    """The keys of the tables that the values are looked up in, and the constants that they are compared with."""
    readers: dict[str, Node] = field(default_factory=dict)
    """By op, a node that reads the values."""
    rank: int | None = None
    width: int | None = None
    """The size of the last axis."""
    sets_size: bool = False
    """The values decide how large some tensor is."""
    attended: int | None = None
    """The values are an attention mask, in which this one of 0 and 1 marks the places that count."""
    may_be_rate: bool = False
    """The graph draws random numbers, and a single number may say how much they count."""
    features: dict[str, "Feature"] | None = None
    """The values are serialized `tf.train.Example` records with these features."""


@dataclass(frozen=True)
class Feature:
    dtype: str
    count: int
    hint: Hint


def draws_random_numbers(graph: Graph) -> bool:
    return any(op.startswith(("Random", "Multinomial", "TruncatedNormal")) for op in graph.op_counts())


def _computed_from(place: Place, node: Node, index: int) -> list[int]:
    """The outputs of `node` to follow. Flags end the search: a count of them is no larger than the tested tensor."""
    outputs = [] if node.op in ("Shape", "Size") or "Suppression" in node.op or node.functions() else node.outputs()
    return [port for port, (_, dtype) in enumerate(outputs) if not dtype.is_bool]


class Hints:
    def __init__(self, graph: Graph) -> None:
        self._flow = Flow(graph)
        self._readers: defaultdict[Place, list[tuple[Node, int]]] = defaultdict(list)
        for scope, body in self._flow.bodies.items():
            for node in body:
                for index, tensor in enumerate(node.inputs):
                    self._readers[Place(scope, tensor)].append((node, index))

    def of_input(self, tensor: str) -> Hint:
        hint = self._at(start := Place("", Tensor.parse(tensor)))
        hint.attended = self._attended(start)
        hint.may_be_rate = draws_random_numbers(self._flow.graph)
        if _SETTING.search(tensor) or (hint.rank is None and self._flow.node(start).attr("dtype").is_bool):
            hint.rank = 0  # TF1 code seldom gives such a placeholder a shape
        shape = self._flow.node(start).attr("shape")
        small = hint.rows is None and (len(shape or ()) < 2 or math.prod(size or 9 for size in shape) <= 8)
        hint.sets_size = small and any(
            index == (1 if node.op.startswith("Resize") else SIZE_ARGUMENTS.get(node.op))
            for _, node, index in self.reads(start, _computed_from)
        )
        return hint

    def _attended(self, start: Place) -> int | None:
        """The mask value that marks attended places, found from `(1 - m) * -10000`, `(m - 1) * 1e9` or `m * -1e9`."""

        def ports(place: Place, node: Node, index: int) -> list[int]:
            return [0] if node.op in ("Sub", "Mul") else self.moved_to(place, node, index)

        def number(scope: str, tensor: Tensor) -> float:
            value = self.constant(scope, tensor)
            return float(value.item()) if value is not None and value.size == 1 and is_float(value) else 0

        flipped = False
        for scope, node, index in self.reads(start, ports):
            other = number(scope, node.inputs[1 - index]) if node.op in ("Sub", "Mul") else 0
            flipped |= node.op == "Sub" and other == 1
            if node.op == "Mul" and (abs(other) if flipped else -other) >= _LEAST_PENALTY:
                return int(flipped)
        return None

    def _at(self, start: Place) -> Hint:
        hint = Hint()
        for scope, node, index in self.reads(start, self.moved_to):
            hint.readers.setdefault(node.op, node)
            if rows := self._rows(scope, node, index):
                hint.rows = min(hint.rows or rows, rows)
            elif node.op in ("Equal", "NotEqual") and (keys := self._table(scope, node.inputs[1 - index])) is not None:
                hint.keys += [keys.ravel()] if keys.size else []
            elif node.op in _EXAMPLE_OPS and index == 0:
                hint.features = (hint.features or {}) | self._features(scope, node)
                hint.rank = int(node.op != "ParseSingleExample")
        if any(node.op.startswith("Decode") for node, _ in self._readers[start]):
            hint.rank = 0
        for scope, node, index in self.reads(start, lambda _, node, index: [0] * (node.op in _KEEP_SHAPE)):
            if hint.width is None and (found := self._shape_read(scope, node, index)):
                hint.rank, hint.width = found
        return hint

    def reads(self, start: Place, ports: Callable[[Place, Node, int], list[int]]) -> Iterator[tuple[str, Node, int]]:
        """Each read of `start`, and of those results of a reader that `ports` names, and so on."""
        seen, pending = {start}, [start]
        while pending:
            place = pending.pop()
            following = list(self._flow.onward[place])
            for node, index in self._readers[place]:
                yield place.scope, node, index
                following += [Place(place.scope, Tensor(node.name, port)) for port in ports(place, node, index)]
            pending += [item for item in dict.fromkeys(following) if item not in seen]
            seen.update(following)

    def moved_to(self, place: Place, node: Node, index: int) -> list[int]:
        dtype = self._flow.bodies[place.scope].dtype(place.tensor)
        if node.op == "Cast" or (node.op.startswith("TensorList") and node.op in _MOVE_FIRST and index == 0):
            return [0]
        edits_text = dtype.name == "string" and not node.functions() and not node.op.startswith(("Parse", "Decode"))
        if edits_text or node.op in _MOVE_ANY or (node.op in _MOVE_FIRST and index == 0):
            ports = [port for port, (_, found) in enumerate(node.outputs()) if found == dtype]
            return ports[:1] if node.op == "Unique" else ports
        return []

    def constant(self, scope: str, tensor: Tensor) -> Array | None:
        origins = self._flow.origins(Place(scope, tensor))
        if len(origins) != 1:
            return None
        node = self._flow.node(origin := origins.pop())
        return self.constant(origin.scope, node.inputs[0]) if node.op == "Cast" else node.value

    def _table(self, scope: str, tensor: Tensor) -> Array | None:
        node = self._flow.bodies[scope].nodes[tensor.node]
        return self.constant(scope, node.inputs[0] if node.op == "GatherV2" else tensor)

    def _rows(self, scope: str, node: Node, index: int) -> int | None:
        if node.op == "OneHot" and index == 0:
            depth = self.constant(scope, node.inputs[1])
            return None if depth is None else int(depth)
        if index == 1 and node.op.startswith(("Gather", "SparseSegment")) and node.op != "GatherNd":
            table = self.constant(scope, node.inputs[0])
            axis = self.constant(scope, node.inputs[2]) if node.op == "GatherV2" else np.asarray(0)
            return None if table is None or axis is None else int(table.shape[int(axis)])
        return None

    def _shape_read(self, scope: str, node: Node, index: int) -> tuple[int, int] | None:
        """The rank and the last size that a product, a convolution or a reshape asks of its input."""
        if node.op == "SparseTensorDenseMatMul" and index == 2:
            kernel = self.constant(scope, node.inputs[3])
            return None if kernel is None else (2, kernel.shape[int(node.attr("adjoint_b"))])
        if (
            index
            or node.op not in (*_KERNEL_AXES, "Reshape")
            or (other := self.constant(scope, node.inputs[1])) is None
        ):
            return None
        if node.op == "Reshape":
            return (2, int(abs(other.prod()))) if other.size > 1 and other[0] == -1 else None
        return _KERNEL_AXES[node.op], other.shape[-1 if node.attr("transpose_b") or node.attr("adj_y") else -2]

    def _features(self, scope: str, node: Node) -> dict[str, Feature]:
        sparse, shapes = len(node.attr("sparse_types")), node.attr("dense_shapes")
        ragged = len(node.attr("ragged_value_types") or ())
        if node.op == "ParseSingleExample":
            keys = [*node.attr("sparse_keys"), *node.attr("dense_keys")]
        else:
            listed = node.inputs[2 : 5 if node.op == "ParseExampleV2" else 2 + sparse + len(shapes)]
            constants = [self.constant(scope, tensor) for tensor in listed]
            if any(value is None for value in constants):
                return {}
            keys = [key.decode(errors="replace") for value in constants for key in np.ravel(np.asarray(value))]
        ports = [*range(sparse, 2 * sparse), *range(3 * sparse, 3 * sparse + len(shapes) + ragged)]
        counts = [1] * sparse + [int(np.prod([size or 1 for size in shape or ()])) for shape in shapes] + [1] * ragged
        return {
            key: Feature(node.outputs()[port][1].name, count, self._at(Place(scope, Tensor(node.name, port))))
            for key, port, count in zip(keys, ports, counts, strict=True)
        }
