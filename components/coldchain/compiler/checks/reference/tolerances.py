"""How exact each output of a graph can be, which the narrowest arithmetic on the way to it decides."""

from collections.abc import Iterator
from typing import NamedTuple

from coldchain.compiler.checks.differences import FLOAT32_TOLERANCE
from coldchain.compiler.graph.model import Graph
from coldchain.compiler.graph.node import Node


class Precision(NamedTuple):
    tolerance: float
    rounding: float
    """The relative size of one rounding."""
    least_scale: float = 0.0


# Most targets compute float64 as float32, so that is also its precision.
_FLOAT32 = Precision(FLOAT32_TOLERANCE, 2.0**-23)
_NARROW = {"float16": Precision(1e-2, 2.0**-11), "bfloat16": Precision(5e-2, 2.0**-8)}
_QUANTIZED = Precision(2e-2, _FLOAT32.rounding)  # a rounding can move a value to the next of 256 steps
_RELAYS = ("Identity", "Placeholder", "Const", "Reshape", "Squeeze", "ExpandDims", "StridedSlice", "Transpose")
# Runtimes compute a sigmoid to within a few roundings of 1, however small its value is.
_SIGMOID_SCALE = 2.5e-3


def precisions(graph: Graph) -> dict[str, Precision]:
    """Each output's precision. Weights only stored in a narrow type do not count: all variants read the same values."""
    body, found = graph.main, {}
    computed = body.descendants(body.inputs)
    for name, output in zip(graph.contract.outputs, body.outputs, strict=True):
        nodes = [inner for node in body.ancestors([output]) & computed for inner in graph.within(body.nodes[node])]
        precision = max((item for node in nodes for item in _precisions_in(node)), default=_FLOAT32)
        last = body.nodes[output]
        while last.op in _RELAYS and last.inputs:
            last = body.nodes[last.inputs[0].node]
        found[name] = precision._replace(least_scale=_SIGMOID_SCALE if last.op == "Sigmoid" else 0.0)
    return found


def _precisions_in(node: Node) -> Iterator[Precision]:
    if node.op.startswith(("FakeQuant", "QuantizeAndDequantize")):
        yield _QUANTIZED
    elif node.op not in _RELAYS and not node.functions():
        yield from (_NARROW[dtype.name] for _, dtype in node.outputs() if dtype.name in _NARROW)
