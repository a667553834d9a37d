"""Working out what can be known of every tensor in a graph, through its loops and branches."""

from collections import Counter
from collections.abc import Callable, Mapping
from functools import reduce
from typing import TypeVar

from coldchain.compiler.graph.flow import Flow, Place
from coldchain.compiler.graph.node import Node, Tensor, op_def, op_set

Fact = TypeVar("Fact")

MOVING_OPS = op_set("""
    BatchToSpaceND BroadcastTo Concat ConcatV2 ConjugateTranspose DepthToSpace DynamicPartition DynamicStitch
    EnsureShape ExpandDims Fill Gather GatherNd GatherV2 Identity IdentityN MirrorPad Pack Pad PadV2
    ParallelDynamicStitch PreventGradient Reshape Reverse ReverseSequence ReverseV2 Roll Slice Snapshot SpaceToBatchND
    SpaceToDepth Split SplitV Squeeze StopGradient StridedSlice TensorListConcatV2 TensorListFromTensor TensorListGather
    TensorListGetItem TensorListPushBack TensorListResize TensorListScatterIntoExistingList TensorListSetItem
    TensorListStack Tile Transpose Unpack XlaDynamicUpdateSlice
""")
"""These compute nothing: each item of the result is an item of an operand, or a zero that pads it."""
SIZE_OPS = frozenset({"Shape", "ShapeN", "Size", "Rank", "TensorListLength"})

_MOST_CHANGES = 8


def operand_ports(node: Node) -> list[int]:
    """The positions of the inputs that hold the op's data, as opposed to its axes, sizes and indices."""
    ports, position = list[int](), 0
    for argument in op_def(node.op).input_arg:
        count = node.attr(argument.number_attr) if argument.number_attr else 1
        count = len(node.attr(argument.type_list_attr)) if argument.type_list_attr else count
        if argument.type_attr in ("T", "Tparams", "SrcT", "element_dtype") or argument.name == "input_handle":
            ports += range(position, position + count)
        position += count
    return ports


def propagate(
    flow: Flow,
    given: Mapping[str, Fact],
    rule: Callable[[Place, Node, list[Fact]], Fact],
    join: Callable[[Fact, Fact], Fact],
    unknown: Fact,
) -> dict[Place, Fact]:
    """A fact for each tensor: `given` for the model's inputs, and elsewhere what `rule` makes of a node's inputs.

    `join` covers two cases, as where branches meet. A fact that a loop keeps changing becomes `unknown`.
    """
    facts = {Place("", Tensor(name)): fact for name, fact in given.items()}
    changes: Counter[Place] = Counter()
    places = [
        (Place(scope, Tensor(node.name, port)), node)
        for scope, body in flow.bodies.items()
        for node in body.in_order()
        for port in range(len(node.outputs()))
        if scope or node.name not in given
    ]
    changed = True
    while changed:
        changed = False
        for place, node in places:
            sources = flow.sources.get(place)
            known = [facts[item] for item in sources or (Place(place.scope, x) for x in node.inputs) if item in facts]
            if not (known if sources else len(known) == len(node.inputs)):
                continue  # the loop or branch that it comes from has not had its turn
            fact = reduce(join, known) if sources else rule(place, node, known)
            if place in facts:
                fact = join(fact, facts[place]) if changes[place] < _MOST_CHANGES else unknown
            if facts.get(place) != fact:
                facts[place], changed = fact, bool(flow.callers)
                changes[place] += 1
    return facts
