"""The first steps of every target, and the way that each runs its own."""

from coldchain.compiler.graph.model import Graph
from coldchain.compiler.passes.lowering.batch_norm import decompose_batch_norm
from coldchain.compiler.passes.lowering.branches_for_case import branches_for_case
from coldchain.compiler.passes.lowering.class_names import tabulate_class_names
from coldchain.compiler.passes.lowering.decompositions import decompositions_for
from coldchain.compiler.passes.lowering.dilation import bias_before_squeeze, fold_dilation
from coldchain.compiler.passes.lowering.division import multiply_by_reciprocals, round_quotients
from coldchain.compiler.passes.lowering.functional_flow import functional_flow
from coldchain.compiler.passes.lowering.signatures import infer_signatures
from coldchain.compiler.passes.lowering.tensor_arrays import lists_for_arrays
from coldchain.compiler.passes.optimize import Pass, allowed_optimizations, run_passes

_MAX_ROUNDS = 100
_NO_TARGET_HAS = decompositions_for(
    "AddN", "BlockLSTM", "BlockLSTMV2", "Bucketize", "CheckNumerics", "DynamicPartition", "DynamicStitch", "HSVToRGB",
    "Inv", "LowerBound", "MatrixDiag", "MatrixDiagPart", "MulNoNan", "ParallelDynamicStitch", "PlaceholderWithDefault",
    "Range", "SegmentMean", "SegmentSum", "Select", "ShapeN", "Snapshot", "SparseSegmentMean", "SparseSegmentSqrtN",
    "SparseSegmentSum", "SparseSegmentMeanWithNumSegments", "SparseSegmentSqrtNWithNumSegments",
    "SparseSegmentSumWithNumSegments", "SparseTensorDenseMatMul", "UpperBound", "Xlog1py",
)  # fmt: skip


def with_functional_flow(graph: Graph) -> Graph:
    """A copy of `graph` with functional control flow, TensorLists for TensorArrays, and no control inputs."""
    graph = graph.copy()
    rewired = bool(graph.functions) or any(node.after or node.op.endswith("Merge") for node in graph.main)
    functional_flow(graph)
    lists_for_arrays(graph)
    graph.prune()
    if rewired:
        _tidy(graph)
    return graph


def prepare(graph: Graph) -> Graph:
    """A copy of `graph` with functional control flow, and without the ops that no target has."""
    graph = with_functional_flow(graph)
    lower_once(graph, multiply_by_reciprocals, round_quotients)
    lower(graph, branches_for_case, tabulate_class_names, _NO_TARGET_HAS, decompose_batch_norm)
    lower(graph, fold_dilation, bias_before_squeeze)
    return graph


def lower(graph: Graph, *passes: Pass) -> None:
    """Run each pass in turn until it finds no more work, and optimize what it leaves."""
    for rewrite in passes:
        for _ in range(_MAX_ROUNDS):
            if not rewrite(graph):
                break
            graph.prune()
            _tidy(graph)
        graph.prune()


def lower_once(graph: Graph, *passes: Pass) -> None:
    """Run each pass once and optimize what it leaves, for passes that would find more work in what they write."""
    for rewrite in passes:
        if rewrite(graph):
            graph.prune()
            _tidy(graph)


def _tidy(graph: Graph) -> None:
    for _ in range(2 if graph.functions else 1):  # constants that move into a function tell more of its shapes
        infer_signatures(graph)
        run_passes(graph, allowed_optimizations(graph))
        for node in graph.nodes():
            node.after = []
        graph.prune()
