"""What a graph goes through on its way to TF.js, and which ops it may hold by then."""

import math
from functools import partial
from pathlib import Path
from typing import Any

import tensorflow as tf

from coldchain.compiler.freezing.groups import split_groups
from coldchain.compiler.graph.graphdef import require_within_limit
from coldchain.compiler.graph.model import Body, Graph
from coldchain.compiler.graph.node import Node, op_set
from coldchain.compiler.graph.shapes import Shapes
from coldchain.compiler.passes.lowering.channels_last import channels_last
from coldchain.compiler.passes.lowering.complex_pairs import complex_pairs_unless_a_spectrum
from coldchain.compiler.passes.lowering.decompositions import DECOMPOSITIONS, decompositions_for, repairs_for
from coldchain.compiler.passes.lowering.decompositions.sampling import exact_sampling
from coldchain.compiler.passes.lowering.dense_lists import dense_lists
from coldchain.compiler.passes.lowering.division import float_remainders
from coldchain.compiler.passes.lowering.einsum import matmul_for_einsum
from coldchain.compiler.passes.lowering.float_types import compute_in_float32
from coldchain.compiler.passes.lowering.hashing import hash_integers
from coldchain.compiler.passes.lowering.narrow_integers import wrap_narrow_integers
from coldchain.compiler.passes.lowering.prepare import lower, lower_once, prepare
from coldchain.compiler.passes.lowering.static_lists import static_lists
from coldchain.compiler.passes.lowering.string_tables import scan_keys, string_tables
from coldchain.compiler.passes.lowering.suppression import split_combined_suppression, unpadded_suppression
from coldchain.compiler.passes.lowering.tails import exact_tails
from coldchain.compiler.targets import Written
from coldchain.compiler.targets.domain import Quirks, restrict
from coldchain.compiler.targets.domain.large_numbers import FLOAT32_BITS
from coldchain.compiler.targets.quantizing import Method
from coldchain.compiler.targets.refusals import LacksOps, refuse_nodes
from coldchain.compiler.targets.tfjs.model_json import write_model
from coldchain.config.job import Machine
from coldchain.config.recipe import Recipe
from coldchain.runtimes.tfjs.packages import tfjs_packages

# The TensorFlow ops that TF.js runs, less its lists, most of its random ops and those that it gets wrong.
OPS = op_set("""
    Abs Acos Acosh Add AddN AddV2 All Any ArgMax ArgMin Asin Asinh Atan Atan2 Atanh AvgPool AvgPool3D BatchMatMul
    BatchMatMulV2 BatchToSpaceND BiasAdd Bincount BroadcastArgs BroadcastTo Cast Ceil Complex ComplexAbs
    Concat ConcatV2 Const Conv2D Conv2DBackpropInput Conv3D Cos Cosh CropAndResize Cumprod Cumsum DenseBincount
    DepthToSpace DepthwiseConv2dNative Dilation2D Div Einsum Elu Equal Erf EuclideanNorm Exp ExpandDims Expm1 FFT Fill
    Floor FloorDiv FloorMod Gather GatherNd GatherV2 Greater GreaterEqual IFFT IRFFT Identity IdentityN If Imag
    IsFinite IsInf IsNan LRN LeakyRelu Less LessEqual LinSpace ListDiff Log Log1p
    LogSoftmax LogicalAnd LogicalNot LogicalOr LowerBound MatMul Max MaxPool MaxPool3D
    MaxPoolWithArgmax Maximum Mean Min Minimum MirrorPad Mul Neg NonMaxSuppressionV4 NonMaxSuppressionV5 NotEqual
    OnesLike Pack Pad PadV2 Placeholder Pow Prod RFFT Range Rank Real
    RealDiv Reciprocal Relu Relu6 Reshape ResizeBilinear ResizeNearestNeighbor Reverse ReverseV2 Round Rsqrt ScatterNd
    Select SelectV2 Selu Shape ShapeN Sigmoid Sign Sin Sinh Size Slice Softmax Softplus SpaceToBatchND
    SparseFillEmptyRows SparseReshape SparseSegmentMean SparseSegmentSum SparseToDense Split SplitV Sqrt Square
    SquaredDifference Squeeze StatelessIf StatelessWhile StridedSlice StringNGrams StringSplit
    StringToHashBucketFast Sub Sum Tan Tanh TensorScatterUpdate Tile TopKV2 Transpose Unique UniqueV2 Unpack
    UpperBound Where While ZerosLike
""")
_NOT_ON_TEXT = frozenset({"Add", "AddV2", "Gather", "GatherV2", "Select", "SelectV2", "Transpose"})
MAX_TENSOR_BYTES = 2 << 30
_SOMETIMES_WRONG = (
    "Abs", "BatchMatMulV2", "Conv2D", "Conv2DBackpropInput", "Cumprod", "Cumsum", "DepthwiseConv2dNative", "MaxPool",
    "Div", "Mean", "Range", "Square", "StridedSlice",
)  # fmt: skip
_DECOMPOSITIONS = decompositions_for(*(DECOMPOSITIONS.keys() - OPS), *_SOMETIMES_WRONG)
_QUIRKS = Quirks(
    drops_duplicate_boxes=True,
    loses_nan=frozenset({"Sign"}),
    has_int64=False,
    exact_integer_bits={"Mean": 31, "Mul": 53, "Pow": 53, "Prod": FLOAT32_BITS, "Square": 53, "SquaredDifference": 53},
)


def quantize(
    graph: Graph, full: Path, file: Path, precision: str, method: Method, samples: Path, machine: Machine
) -> None:
    write(graph, file, Recipe(), machine, halve_weights=True)


def write(graph: Graph, file: Path, recipe: Recipe, machine: Machine, *, halve_weights: bool = False) -> Written:
    require_within_limit(graph.weight_bytes(), "a browser")
    tfjs_packages(machine)  # first, since a file that cannot be checked is of no use
    graph = prepare(graph)
    lower_once(graph, exact_tails("Erf", "Erfc"))
    domain = restrict(graph, _QUIRKS)
    lower(graph, hash_integers(tf.int32))
    notes = compute_in_float32(graph, [tf.float16, tf.bfloat16, tf.float64])
    lower(graph, channels_last, matmul_for_einsum, split_combined_suppression, unpadded_suppression)
    lower(graph, partial(split_groups, op="Conv2D"), complex_pairs_unless_a_spectrum)
    lower(graph, string_tables(scan_keys), static_lists, dense_lists, exact_sampling, _DECOMPOSITIONS)
    lower_once(graph, float_remainders(_fmod), repairs_for("Atan2", "GatherV2", "TopKV2"))
    lower_once(graph, repairs_for("BroadcastTo", "SelectV2"))
    _require_room(graph)
    lacking = [node for body in graph.bodies() for node in body if not _runs(body, node)]
    refuse_nodes(graph, "TF.js", lacking)
    types = {dtype for node in graph.nodes() for _, dtype in node.outputs()}
    if others := sorted(dtype.name for dtype in types if dtype.is_integer and dtype != tf.int32):
        notes.append(
            f"TF.js has no {' or '.join(others)}. It takes, computes and gives int32, so values must fit in that."
        )
    wrap_narrow_integers(graph)
    write_model(graph, file, halve_weights=halve_weights, unlisted=domain.output)
    return Written(notes, domain)


def _fmod(x: Any, y: Any) -> Any:
    return tf.sign(x) * (tf.abs(x) % tf.abs(y))


def _runs(body: Body, node: Node) -> bool:
    on_text = any(body.dtype(tensor) == tf.string for tensor in node.inputs)
    return (node.op in OPS or node.op == "RandomUniform") and not (on_text and node.op in _NOT_ON_TEXT)


def _require_room(graph: Graph) -> None:
    for body in graph.bodies():
        shapes = Shapes(graph, body)
        for node in body:
            if (size := 4 * math.prod(size or 1 for size in shapes[node.output] or ())) > MAX_TENSOR_BYTES:
                raise LacksOps(
                    f"{node.name} ({node.op}) makes a tensor of {size / 2**30:.1f} GiB; a browser holds 2 at most.\n"
                    "  If it is in a branch that you do not use, fix the choice with --pin."
                )
