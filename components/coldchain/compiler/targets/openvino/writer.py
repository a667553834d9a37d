"""What a graph goes through on its way to OpenVINO."""

from pathlib import Path

import tensorflow as tf

from coldchain.compiler.graph.flow import Flow, Place
from coldchain.compiler.graph.matching import producer
from coldchain.compiler.graph.model import Body, Graph
from coldchain.compiler.graph.node import Node, Tensor, op_set
from coldchain.compiler.passes.lowering.complex_pairs import complex_pairs_unless_a_spectrum
from coldchain.compiler.passes.lowering.convolutions import state_grouped_channels
from coldchain.compiler.passes.lowering.decompositions import decompositions_for, ragged, repairs_for
from coldchain.compiler.passes.lowering.decompositions.sampling import exact_sampling
from coldchain.compiler.passes.lowering.dense_lists import dense_lists
from coldchain.compiler.passes.lowering.division import exact_fmod, float_remainders, long_division, round_each_step
from coldchain.compiler.passes.lowering.einsum import matmul_for_einsum
from coldchain.compiler.passes.lowering.float_types import compute_in_float32
from coldchain.compiler.passes.lowering.hashing import hash_integers
from coldchain.compiler.passes.lowering.known_layers import arithmetic_layer_norm, rewrite_gelus, rewrite_layer_norms
from coldchain.compiler.passes.lowering.narrow_integers import wrap_narrow_integers
from coldchain.compiler.passes.lowering.prepare import lower, lower_once, prepare
from coldchain.compiler.passes.lowering.rules import apply_rules
from coldchain.compiler.passes.lowering.static_lists import static_lists
from coldchain.compiler.passes.lowering.suppression import split_combined_suppression, unpadded_suppression
from coldchain.compiler.passes.lowering.tails import exact_tails
from coldchain.compiler.passes.lowering.unroll_loops import unroll_loops
from coldchain.compiler.targets import Written
from coldchain.compiler.targets.converting import run_converter
from coldchain.compiler.targets.domain import Quirks, restrict
from coldchain.compiler.targets.domain.large_numbers import FLOAT32_BITS, magnitudes
from coldchain.compiler.targets.openvino.converter import convert_graph
from coldchain.compiler.targets.openvino.quantizer import (
    METHODS,
    PROPERTIES,
    layer_work,
    mix_layers,
    quantize_file,
    runtime_needs,
)
from coldchain.compiler.targets.openvino.text import text_as_numbers
from coldchain.compiler.targets.openvino.tied_weights import separate_tied_weights
from coldchain.compiler.targets.quantizing import Method
from coldchain.compiler.targets.refusals import require_distinct_names
from coldchain.compiler.targets.worker import in_worker
from coldchain.config.job import Machine
from coldchain.config.recipe import Recipe
from coldchain_registry.bundle import InputLimits

__all__ = ["METHODS", "PROPERTIES", "layer_work", "mix_layers", "quantize", "runtime_needs", "write"]

_DECOMPOSITIONS = decompositions_for(
    "BatchMatMulV3", "BroadcastArgs", "EnsureShape", "Erfc", "Expm1", "IsInf", "LRN", "Log1p", "LogSoftmax", "OneHot",
    "ScatterNd", "SegmentMin", "SegmentProd", "SparseReshape", "StridedSlice", "TopKV2", "UnsortedSegmentMin",
    "UnsortedSegmentProd", *ragged.OPS,
)  # fmt: skip
_QUIRKS = Quirks(
    loses_nan=frozenset({"Cast", "ClipByValue", "Exp", "Expm1", "Erfc", "Maximum", "Minimum", "Relu", "Relu6"}),
    has_int64=False,
    exact_integer_bits=dict.fromkeys(
        "BatchMatMul BatchMatMulV2 MatMul Max Mean Min Pow Relu ReverseV2 Sum".split(),  # noqa: SIM905
        FLOAT32_BITS,
    ),
    fails_on_empty=op_set(
        "Conv2DBackpropInput Conv3DBackpropInputV2 SegmentMax Unique UniqueWithCounts UnsortedSegmentMax"
    ),
)


def write(graph: Graph, file: Path, recipe: Recipe, machine: Machine) -> Written:
    require_distinct_names(graph, "OpenVINO")
    graph = prepare(graph)
    lower_once(graph, exact_tails("Erf", "Erfc", "Softplus"))
    domain = restrict(graph, _QUIRKS)
    lower(graph, hash_integers(tf.int32), decompositions_for(*ragged.OPS))
    inputs = graph.contract.inputs
    text_as_numbers(graph)
    # With no strings to take apart, OpenVINO would give the results of the call before.
    texts = {name: InputLimits(takes_empty=False) for name in inputs if name not in graph.contract.inputs}
    domain = domain.model_copy(update={"inputs": domain.inputs | texts})
    notes = compute_in_float32(graph, [tf.float16, tf.bfloat16, tf.float64], kept_in_contract=[tf.float16, tf.float64])
    rewrite_layer_norms(graph, arithmetic_layer_norm)
    rewrite_gelus(graph)
    lower(graph, complex_pairs_unless_a_spectrum)
    lower(
        graph, matmul_for_einsum, split_combined_suppression, unroll_loops, static_lists, dense_lists, _DECOMPOSITIONS
    )
    lower(graph, exact_sampling, unpadded_suppression, _DECOMPOSITIONS)
    wrap_narrow_integers(graph)
    lower_once(graph, repairs_for("Angle", "Atan2", "Tile", "UnsortedSegmentMax"))
    lower_once(graph, round_each_step, float_remainders(exact_fmod))
    lower_once(graph, _divide_integers_exactly, repairs_for("Greater", "GreaterEqual"))
    state_grouped_channels(graph)
    separate_tied_weights(graph)
    _separate_outputs(graph.main)
    run_converter(convert_graph, graph, file, inputs, runtime="OpenVINO", machine=machine, apart="outside functions")
    return Written(notes, domain)


def quantize(
    graph: Graph, full: Path, file: Path, precision: str, method: Method, samples: Path, machine: Machine
) -> None:
    arguments = (full, file, samples, precision, graph.contract, method)
    in_worker(quantize_file, *arguments, what="OpenVINO's quantizer", machine=machine)


def _divide_integers_exactly(graph: Graph) -> bool:
    """Sizes are left alone, so that OpenVINO can still work out shapes."""
    rules = dict.fromkeys(("Div", "FloorDiv", "FloorMod", "TruncateDiv", "TruncateMod"), long_division)
    if rules.keys().isdisjoint(graph.op_counts()):
        return False
    flow = Flow(graph)
    facts, scopes = magnitudes(flow), {id(body): scope for scope, body in flow.bodies.items()}

    def divides_data(body: Body, node: Node) -> bool:
        return node.attr("T").is_integer and not facts[Place(scopes[id(body)], node.output)].is_size

    return apply_rules(graph, rules, divides_data)


def _separate_outputs(body: Body) -> None:
    """OpenVINO's reader loses an output that is a constant, an input or another output, so each gets a step between."""
    seen: set[Tensor] = set()
    for name in body.outputs:
        tensor = producer(body, Tensor(name))
        if tensor in seen or not body.nodes[tensor.node].inputs:
            shape = body.add("Shape", f"{name}/shape", [tensor], T=body.dtype(tensor))
            copy = body.add("Reshape", f"{name}/copy", [tensor, shape.output], T=body.dtype(tensor))
            body.nodes[name].inputs = [copy.output]
        seen.add(tensor)
