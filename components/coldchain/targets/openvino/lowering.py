"""What a graph goes through on its way to OpenVINO."""

from pathlib import Path

import tensorflow as tf

from coldchain.graph.matching import producer
from coldchain.graph.model import Body, Graph
from coldchain.graph.node import Tensor
from coldchain.job import Machine
from coldchain.passes.lowering.complex_pairs import complex_pairs_unless_a_spectrum
from coldchain.passes.lowering.dense_lists import dense_lists
from coldchain.passes.lowering.einsum import matmul_for_einsum
from coldchain.passes.lowering.float_types import compute_in_float32
from coldchain.passes.lowering.formulas import formulas_for
from coldchain.passes.lowering.known_layers import plain_layer_norm, rewrite_gelus, rewrite_layer_norms
from coldchain.passes.lowering.narrow_integers import wrap_narrow_integers
from coldchain.passes.lowering.prepare import lower, prepare
from coldchain.passes.lowering.static_lists import static_lists
from coldchain.passes.lowering.suppression import split_combined_suppression
from coldchain.passes.lowering.unroll_loops import unroll_loops
from coldchain.targets.converting import run_converter
from coldchain.targets.openvino.converter import convert_graph
from coldchain.targets.refusals import require_distinct_names

_FORMULAS = formulas_for(
    "BatchMatMulV3",
    "EnsureShape",
    "Erfc",
    "IsInf",
    "LRN",
    "LogSoftmax",
    "OneHot",
    "ScatterNd",
    "StridedSlice",
    "TopKV2",
)


def write_openvino(graph: Graph, file: Path, machine: Machine) -> list[str]:
    require_distinct_names(graph, "OpenVINO")
    graph = prepare(graph)
    notes = compute_in_float32(graph, [tf.float16, tf.bfloat16, tf.float64], kept_at_ends=[tf.float16, tf.float64])
    if any(dtype in (tf.int64, tf.uint64) for node in graph.nodes() for _, dtype in node.outputs()):
        notes.append("On the CPU, OpenVINO computes 64-bit integers in 32 bits, so their values must fit in those.")
    if any("int" in spec.dtype for spec in graph.contract.inputs.values()):
        notes.append("OpenVINO divides and reduces integers as float32, which is exact up to 2**24.")
    rewrite_layer_norms(graph, plain_layer_norm)
    rewrite_gelus(graph)
    lower(graph, complex_pairs_unless_a_spectrum)
    lower(graph, matmul_for_einsum, split_combined_suppression, unroll_loops, static_lists, dense_lists, _FORMULAS)
    wrap_narrow_integers(graph)
    _separate_outputs(graph.main)
    run_converter(convert_graph, graph, file, runtime="OpenVINO", machine=machine)
    return notes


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
