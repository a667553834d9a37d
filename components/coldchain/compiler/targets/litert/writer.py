"""What a graph goes through on its way to the LiteRT converter."""

from functools import partial
from pathlib import Path
from typing import Any

import tensorflow as tf

from coldchain.compiler.graph.graphdef import require_within_limit
from coldchain.compiler.graph.inputs_outputs import rename_nodes
from coldchain.compiler.graph.matching import operands
from coldchain.compiler.graph.model import Body, Graph
from coldchain.compiler.graph.node import Node, Tensor, op_set
from coldchain.compiler.passes.lowering.channels_last import channels_last
from coldchain.compiler.passes.lowering.complex_pairs import complex_pairs_unless_a_spectrum
from coldchain.compiler.passes.lowering.convolutions import known_channels
from coldchain.compiler.passes.lowering.decompositions import bitwise, decompositions_for, ragged, repairs_for
from coldchain.compiler.passes.lowering.decompositions.sampling import clamped_slice
from coldchain.compiler.passes.lowering.dense_layers import unflatten_dense_layers
from coldchain.compiler.passes.lowering.dense_lists import dense_lists
from coldchain.compiler.passes.lowering.division import keep_divisions
from coldchain.compiler.passes.lowering.einsum import matmul_for_einsum
from coldchain.compiler.passes.lowering.float_types import compute_in_float32
from coldchain.compiler.passes.lowering.hashing import hash_integers
from coldchain.compiler.passes.lowering.known_layers import arithmetic_layer_norm, rewrite_layer_norms
from coldchain.compiler.passes.lowering.narrow_integers import wrap_narrow_integers
from coldchain.compiler.passes.lowering.prepare import lower, lower_once, prepare
from coldchain.compiler.passes.lowering.rules import apply_rules, same_op
from coldchain.compiler.passes.lowering.static_lists import static_lists
from coldchain.compiler.passes.lowering.string_tables import scan_keys, string_tables
from coldchain.compiler.passes.lowering.suppression import padded_suppression, split_combined_suppression
from coldchain.compiler.passes.lowering.tails import exact_tails
from coldchain.compiler.passes.lowering.unroll_loops import unroll_loops
from coldchain.compiler.targets import Written
from coldchain.compiler.targets.converting import run_converter
from coldchain.compiler.targets.domain import Quirks, restrict
from coldchain.compiler.targets.litert.converter import convert_graph, runtime_needs
from coldchain.compiler.targets.litert.layers import layer_work, mix_layers
from coldchain.compiler.targets.litert.products import batch_computed_products, transpose_weights
from coldchain.compiler.targets.litert.smoothing import smooth
from coldchain.compiler.targets.quantizing import Method
from coldchain.compiler.targets.refusals import LacksOps
from coldchain.compiler.targets.stand_ins import Apart
from coldchain.config.job import Machine
from coldchain.config.recipe import Recipe
from coldchain_registry.bundle import TensorSpec

__all__ = [
    "METHODS",
    "OVERFLOWS_WITHOUT_VNNI",
    "layer_work",
    "mix_layers",
    "quantize",
    "runtime_needs",
    "smooth",
    "write",
]

METHODS = {"int8-dynamic": (Method(), Method(smoothing=0.5), Method(smoothing=0.8))}
OVERFLOWS_WITHOUT_VNNI = False
_DECOMPOSITIONS = decompositions_for(
    "BatchMatMulV3", "Bincount", "EnsureShape", "Expm1", "IsInf", "Log1p", "OneHot", "ReverseSequence", "ReverseV2",
    "SegmentMax", "SegmentMin", "SegmentProd", "Softplus", *bitwise.RULES, *ragged.OPS,
)  # fmt: skip
_QUIRKS = Quirks(
    drops_duplicate_boxes=True,
    loses_nan=frozenset({"ClipByValue", "Cosh", "Erf", "Erfc", "Exp", "Expm1", "Maximum", "Minimum", "Selu", "Sinh"}),
    needs_finite=frozenset({"Sigmoid"}),
    largest_float=1e13,  # from about 1e14 on, its sigmoid gives NaN
    fails_on_empty=op_set("""
        AvgPool AvgPool3D Conv2D Conv2DBackpropInput Conv3D Conv3DBackpropInputV2 DepthToSpace DepthwiseConv2dNative
        ExtractImagePatches LogSoftmax MaxPool MaxPool3D SpaceToDepth
    """),
)


def quantize(
    graph: Graph, full: Path, file: Path, precision: str, method: Method, samples: Path, machine: Machine
) -> None:
    write(graph, file, Recipe(), machine, precision, samples)


def write(
    graph: Graph, file: Path, recipe: Recipe, machine: Machine, precision: str = "float32", probes: Path | None = None
) -> Written:
    require_within_limit(graph.weight_bytes(), "a LiteRT file")
    graph = prepare(graph)
    lower(graph, unflatten_dense_layers)
    lower_once(graph, exact_tails("Erf", "Erfc", "Sigmoid", "Softplus"))
    domain = restrict(graph, _QUIRKS)
    lower(graph, hash_integers(tf.int64))
    notes = compute_in_float32(graph, [tf.float16, tf.bfloat16, tf.float64], kept_in_contract=[tf.float16, tf.float64])
    rewrite_layer_norms(graph, arithmetic_layer_norm)
    lower(graph, complex_pairs_unless_a_spectrum)
    lower(graph, channels_last, matmul_for_einsum, split_combined_suppression, padded_suppression)
    lower(graph, string_tables(scan_keys), unroll_loops, static_lists, dense_lists, _DECOMPOSITIONS, known_channels)
    lower(graph, partial(apply_rules, rules={"StridedSlice": clamped_slice}))
    lower_once(graph, keep_divisions, _keep_unit_length, batch_computed_products, repairs_for("Atan2", "LogicalNot"))
    wrap_narrow_integers(graph)
    _name_apart(graph)
    # The converter must see the weights to quantize them, and mixing layers goes by the names that it then gives.
    apart: Apart = "nowhere" if precision != "float32" or recipe.wanted_precisions("litert") else "everywhere"
    if apart != "nowhere":
        transpose_weights(graph)
    convert = partial(run_converter, convert_graph, graph, file, runtime="LiteRT", machine=machine, apart=apart)
    try:
        convert(False, precision, probes)
    except LacksOps:
        if not recipe.litert_tf_ops:
            raise
        convert(True, precision, probes, trusted=graph.op_counts())
        notes.append("It uses TensorFlow ops, so its runtime needs the Flex delegate.")
    return Written(notes, domain)


def _keep_unit_length(graph: Graph) -> bool:
    """The converter swaps a division by a vector's length for an op with an epsilon of its own, if it sees a Square.

    LiteRT's reciprocal square root also gives NaN for zero, which a layer norm never has.
    """

    def wanted(body: Body, node: Node) -> bool:
        return body.nodes[node.inputs[0].node].op == "Square" if node.op == "Sum" else not _after_epsilon(body, node)

    def products(node: Node, squares: Any, axes: Any) -> Any:
        return same_op(node, tf.abs(squares), axes)

    def roots(node: Node, x: Any) -> Any:
        return tf.where(tf.equal(x, 0), 1 / x, tf.where(x > x.dtype.max, tf.zeros([], x.dtype), tf.math.rsqrt(x)))

    return apply_rules(graph, {"Sum": products, "Rsqrt": roots}, wanted)


def _after_epsilon(body: Body, node: Node) -> bool:
    added = [body.constant(x) for x in operands(body, node.inputs[0], "Add", "AddV2", "Maximum")]
    return any(value is not None and (value > 0).all() for value in added)


def _name_apart(graph: Graph) -> None:
    """The converter ignores case in names, and so loses an output `floor` beside a node `Floor`."""
    main, owners = graph.main, dict[str, str]()
    for name in [*main.inputs, *main.outputs, *main.nodes]:
        owners.setdefault(name.lower(), name)
    clashing = [name for name in main.nodes if owners[name.lower()] != name]
    names = rename_nodes(main, {name: f"{name}/other_{number}" for number, name in enumerate(clashing)})

    def renamed(specs: dict[str, TensorSpec]) -> dict[str, TensorSpec]:
        nodes = {key: Tensor.parse(spec.tensor).node for key, spec in specs.items()}
        return {
            key: specs[key].model_copy(update={"tensor": f"{names.get(node, node)}:0"}) for key, node in nodes.items()
        }

    sides = {"inputs": renamed(graph.contract.inputs), "outputs": renamed(graph.contract.outputs)}
    graph.contract = graph.contract.model_copy(update=sides)
