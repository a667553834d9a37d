"""The passes that every frozen graph goes through, and the record of what each did."""

from collections import Counter
from collections.abc import Callable, Sequence

from coldchain.compiler.freezing.dead_branches import drop_dead_branches
from coldchain.compiler.freezing.drop_control_edges import drop_control_edges
from coldchain.compiler.graph.model import Graph
from coldchain.compiler.passes.depthwise_for_groups import depthwise_for_groups
from coldchain.compiler.passes.drop_identities import drop_identities
from coldchain.compiler.passes.drop_no_ops import drop_no_ops
from coldchain.compiler.passes.fold_batch_norm import fold_batch_norm
from coldchain.compiler.passes.fold_constants import fold_constants
from coldchain.compiler.passes.fold_padding import fold_padding
from coldchain.compiler.passes.merge_duplicates import merge_duplicates
from coldchain.compiler.passes.pool_early import pool_early
from coldchain.compiler.passes.share_transposed import share_transposed
from coldchain.compiler.passes.simplify_shapes import simplify_shapes
from coldchain.compiler.passes.slice_early import slice_early
from coldchain.compiler.passes.trim_arguments import trim_arguments
from coldchain_registry.bundle import PassRecord

Pass = Callable[[Graph], bool]

OPTIMIZATIONS: tuple[Pass, ...] = (
    drop_control_edges,
    drop_identities,
    share_transposed,
    fold_constants,
    fold_batch_norm,
    fold_padding,
    depthwise_for_groups,
    simplify_shapes,
    drop_no_ops,
    slice_early,
    pool_early,
    drop_dead_branches,
    trim_arguments,
    merge_duplicates,
)
_MAX_ROUNDS = 10


def allowed_optimizations(graph: Graph) -> list[Pass]:
    """The optimizations that `model.pb` went through: none that was found faulty, and none if the recipe says so."""
    return [item for item in OPTIMIZATIONS if graph.optimizations is None or item.__name__ in graph.optimizations]


def run_passes(graph: Graph, passes: Sequence[Pass]) -> list[PassRecord]:
    """Run `passes` in turn, and again while one of them finds work. Returns one record for each, in order."""
    removed: dict[Pass, Counter[str]] = {rewrite: Counter() for rewrite in passes}
    total = graph.op_counts().total()
    idle = 0
    for rewrite in list(passes) * _MAX_ROUNDS:
        before = graph.op_counts()
        try:
            changed = rewrite(graph)
        except Exception as error:
            error.add_note(f"In the pass {rewrite.__name__}.")
            raise
        if changed:
            graph.prune()
            removed[rewrite].update(before)
            removed[rewrite].subtract(graph.op_counts())
        idle = 0 if changed else idle + 1
        if idle == len(passes):
            break
    records = []
    for rewrite, ops in removed.items():
        after = total - ops.total()
        gone = dict(sorted((+ops).items()))
        records.append(PassRecord(name=rewrite.__name__, nodes_before=total, nodes_after=after, removed=gone))
        total = after
    return records
