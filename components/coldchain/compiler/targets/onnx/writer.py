"""What a graph goes through on its way to tf2onnx."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import tensorflow as tf

from coldchain.compiler.graph.calls import WHILE_OPS
from coldchain.compiler.graph.graphdef import TooLarge, require_within_limit
from coldchain.compiler.graph.model import Graph
from coldchain.compiler.graph.node import Tensor
from coldchain.compiler.passes.lowering.channels_last import channels_last
from coldchain.compiler.passes.lowering.complex_pairs import complex_pairs
from coldchain.compiler.passes.lowering.convolutions import pad_dilated
from coldchain.compiler.passes.lowering.decompositions import decompositions_for, ragged, repairs_for
from coldchain.compiler.passes.lowering.decompositions.sampling import exact_sampling
from coldchain.compiler.passes.lowering.dense_layers import unflatten_dense_layers
from coldchain.compiler.passes.lowering.dense_lists import dense_lists
from coldchain.compiler.passes.lowering.division import float_remainders
from coldchain.compiler.passes.lowering.einsum import matmul_for_einsum
from coldchain.compiler.passes.lowering.float_types import compute_in_float32
from coldchain.compiler.passes.lowering.hashing import hash_integers
from coldchain.compiler.passes.lowering.known_layers import rewrite_gelus, rewrite_layer_norms
from coldchain.compiler.passes.lowering.prepare import lower, lower_once, prepare
from coldchain.compiler.passes.lowering.rules import apply_rules
from coldchain.compiler.passes.lowering.static_lists import static_lists
from coldchain.compiler.passes.lowering.string_tables import string_tables
from coldchain.compiler.passes.lowering.suppression import exact_limit_suppression, split_combined_suppression
from coldchain.compiler.passes.lowering.tails import exact_tails
from coldchain.compiler.targets import Written
from coldchain.compiler.targets.converting import run_converter
from coldchain.compiler.targets.domain import Quirks, restrict
from coldchain.compiler.targets.onnx import text
from coldchain.compiler.targets.onnx.converter import convert_graph, reported_shapes
from coldchain.compiler.targets.onnx.fusions.pooling import fuse_pooling
from coldchain.compiler.targets.onnx.fusions.recurrent import fuse_recurrent
from coldchain.compiler.targets.onnx.handlers import MARKER_OP
from coldchain.compiler.targets.onnx.layers import layer_work, mix_layers
from coldchain.compiler.targets.onnx.markers import (
    encode_labels,
    fmod,
    grey_resize,
    integer_top_k,
    layer_norm,
    wide_range,
)
from coldchain.compiler.targets.onnx.quantizer import METHODS, quantize_file, runtime_needs
from coldchain.compiler.targets.quantizing import Method
from coldchain.compiler.targets.refusals import LacksOps, require_distinct_names, require_ops
from coldchain.compiler.targets.worker import in_worker
from coldchain.config.job import Machine
from coldchain.config.recipe import Recipe
from coldchain_registry.bundle import Contract
from coldchain_registry.errors import Refused

__all__ = ["METHODS", "layer_work", "mix_layers", "output_shapes", "quantize", "runtime_needs", "write"]

_DECOMPOSITIONS = decompositions_for(
    "BatchMatMulV3", "Conv2DBackpropInput", "DenseBincount", "DivNoNan", "Erfc", "Expm1", "ExtractImagePatches",
    "FakeQuantWithMinMaxArgs", "FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel", "FloorDiv", "FloorMod",
    "GatherV2", "Log1p", "MatrixBandPart", "MatrixDiagV3", "MaxPool", "OneHot", "ResizeArea", "ResizeBicubic",
    "ResizeBilinear", "ReverseV2", "ScatterNd", "SoftmaxCrossEntropyWithLogits", "SparseFillEmptyRows",
    "SparseSoftmaxCrossEntropyWithLogits", "SplitV", "StridedSlice", "UnsortedSegmentSum", "LeftShift", "RightShift",
    *ragged.OPS,
)  # fmt: skip
_REPAIRS = repairs_for(
    "Atan2", "SegmentMax", "SegmentMin", "Sum", "UnsortedSegmentMax", "UnsortedSegmentMin", "UnsortedSegmentProd"
)
_WRONGLY_CONVERTED = ("AdjustSaturation", "ResizeArea", "ResizeBicubic")
_QUIRKS = Quirks(
    exact_integer_bits={"Mean": 53, "Prod": 31},
    fails_on_empty=frozenset({"Conv3DBackpropInputV2", MARKER_OP}),  # LSTM and GRU abort the process
)


def write(graph: Graph, file: Path, recipe: Recipe, machine: Machine) -> Written:
    """ONNX Runtime has float64 kernels for some ops only, so float64 is tried first and then given up."""
    require_distinct_names(graph, "ONNX")
    try:
        return _write(graph, file, machine, [tf.float16, tf.bfloat16])
    except Refused as error:
        if isinstance(error, LacksOps | TooLarge) or all(node.attr("T") != tf.float64 for node in graph.nodes()):
            raise
    return _write(graph, file, machine, [tf.float16, tf.bfloat16, tf.float64])


def output_shapes(contract: Contract, file: Path, machine: Machine) -> dict[str, tuple[int | None, ...]]:
    """Triton loads a model only if its configuration has exactly the shapes that ONNX Runtime infers."""
    free = int(any(spec.shape is None or None in spec.shape for spec in contract.inputs.values()))
    if all(spec.shape is not None and None not in spec.shape[free:] for spec in contract.outputs.values()):
        return {}
    found = in_worker(reported_shapes, file, what="ONNX Runtime", machine=machine)
    return {name: found[name] for name, spec in contract.outputs.items() if found[name] not in ((), spec.shape)}


def quantize(
    graph: Graph, full: Path, file: Path, precision: str, method: Method, samples: Path, machine: Machine
) -> None:
    require_within_limit(graph.weight_bytes(), "what ONNX's quantizer writes")
    arguments = (full, file, samples, precision, graph.contract, method)
    in_worker(quantize_file, *arguments, what="ONNX's quantizer", machine=machine)


def _write(graph: Graph, file: Path, machine: Machine, lacking: list[tf.DType]) -> Written:
    graph = prepare(graph)
    lower(graph, unflatten_dense_layers)
    lower_once(graph, exact_tails("Sigmoid", "Erfc"))
    lower(graph, fuse_recurrent)
    domain = restrict(graph, replace(_QUIRKS, has_float64=tf.float64 not in lacking))
    lower(graph, hash_integers(tf.int64))
    notes = compute_in_float32(graph, lacking, kept_in_contract=[tf.float16, tf.float64])
    rewrite_layer_norms(graph, layer_norm)
    rewrite_gelus(graph)
    lower(graph, string_tables(encode_labels), partial(apply_rules, rules=text.RULES), complex_pairs)
    lower(
        graph, channels_last, matmul_for_einsum, split_combined_suppression, static_lists, dense_lists, _DECOMPOSITIONS
    )
    lower(graph, exact_sampling, exact_limit_suppression, float_remainders(fmod), fuse_pooling)
    lower_once(graph, _REPAIRS, partial(apply_rules, rules={"ResizeBilinear": grey_resize, "TopKV2": integer_top_k}))
    lower(graph, _DECOMPOSITIONS, partial(apply_rules, rules={"Range": wide_range}))
    require_ops(graph, "ONNX", _WRONGLY_CONVERTED)
    pad_dilated(graph)  # last, since optimizing would undo it
    for body in graph.bodies():  # tf2onnx would write the hard kind without a word
        if any(body.constant(node.inputs[5]) != 0 for node in body if node.op == "NonMaxSuppressionV5"):
            require_ops(graph, "ONNX", ["NonMaxSuppressionV5"], "It has no soft suppression.")
    _add_spare_counters(graph)
    run_converter(convert_graph, graph, file, runtime="ONNX", machine=machine, trusted=[MARKER_OP])
    return Written(notes, domain)


def _add_spare_counters(graph: Graph) -> None:
    """tf2onnx takes a loop's first two variables for its count and limit, and retypes them. It gets two of its own."""
    scalar = tf.TensorShape([])
    for body in graph.bodies():
        loops = {node.name: node for node in body if node.op in WHILE_OPS}
        for node in body:
            node.inputs = [Tensor(x.node, x.port + 2) if x.node in loops else x for x in node.inputs]
        for node in loops.values():
            shapes = [tf.TensorShape(shape) for shape in node.attr("output_shapes") or [None] * len(node.inputs)]
            node.inputs[:0] = [body.add_constant(f"{node.name}/spare", np.int32(value)) for value in (0, -1)]
            node.set(T=[tf.int32, tf.int32, *node.attr("T")], output_shapes=[scalar, scalar, *shapes])
            condition, step = graph.functions[node.attr("cond")], graph.functions[node.attr("body")]
            for function in (condition, step) * 2:
                function.inputs.insert(0, function.add("Placeholder", "spare", dtype=tf.int32, shape=scalar).name)
            step.outputs[:0] = [step.add("Identity", "spare", [Tensor(x)], T=tf.int32).name for x in step.inputs[:2]]
