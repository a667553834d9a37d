"""What a graph goes through on its way to the LiteRT converter."""

from pathlib import Path

import tensorflow as tf

from coldchain.graph.model import Graph
from coldchain.job import Machine
from coldchain.passes.lowering.channels_last import channels_last
from coldchain.passes.lowering.complex_pairs import complex_pairs_unless_a_spectrum
from coldchain.passes.lowering.convolutions import known_channels
from coldchain.passes.lowering.dense_lists import dense_lists
from coldchain.passes.lowering.einsum import matmul_for_einsum
from coldchain.passes.lowering.float_types import compute_in_float32
from coldchain.passes.lowering.formulas import formulas_for
from coldchain.passes.lowering.known_layers import plain_layer_norm, rewrite_layer_norms
from coldchain.passes.lowering.narrow_integers import wrap_narrow_integers
from coldchain.passes.lowering.prepare import lower, prepare
from coldchain.passes.lowering.static_lists import static_lists
from coldchain.passes.lowering.string_tables import scan_keys, string_tables
from coldchain.passes.lowering.suppression import padded_suppression, split_combined_suppression
from coldchain.passes.lowering.unroll_loops import unroll_loops
from coldchain.targets.converting import run_converter
from coldchain.targets.litert.converter import convert_graph
from coldchain.targets.refusals import LacksOps

_FORMULAS = formulas_for("BatchMatMulV3", "EnsureShape", "IsInf", "ReverseV2", "Softplus")


def write_litert(
    graph: Graph,
    file: Path,
    machine: Machine,
    *,
    tf_ops: bool = False,
    precision: str = "float32",
    calibration: Path | None = None,
) -> list[str]:
    graph = prepare(graph)
    notes = compute_in_float32(graph, [tf.float16, tf.bfloat16, tf.float64], kept_at_ends=[tf.float16, tf.float64])
    rewrite_layer_norms(graph, plain_layer_norm)
    lower(graph, complex_pairs_unless_a_spectrum)
    lower(graph, channels_last, matmul_for_einsum, split_combined_suppression, padded_suppression)
    lower(graph, string_tables(scan_keys), unroll_loops, static_lists, dense_lists, _FORMULAS, known_channels)
    wrap_narrow_integers(graph)
    options = (precision, calibration and str(calibration.absolute()))
    try:
        run_converter(convert_graph, graph, file, False, *options, runtime="LiteRT", machine=machine)
    except LacksOps:
        if not tf_ops:
            raise
        run_converter(convert_graph, graph, file, True, *options, runtime="LiteRT", machine=machine)
        notes.append("It uses TensorFlow ops, so its runtime needs the Flex delegate.")
    return notes
