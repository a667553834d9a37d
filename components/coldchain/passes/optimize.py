"""The passes that every frozen graph goes through, and the record of what each did."""

from collections import Counter
from collections.abc import Callable, Sequence

from coldchain.freezing.drop_control_edges import drop_control_edges
from coldchain.graph.model import Graph
from coldchain.passes.drop_identities import drop_identities
from coldchain.passes.fold_batch_norm import fold_batch_norm
from coldchain.passes.fold_constants import fold_constants
from coldchain_registry.bundle import PassRecord

Pass = Callable[[Graph], bool]

OPTIMIZATIONS: tuple[Pass, ...] = (drop_control_edges, drop_identities, fold_constants, fold_batch_norm)
_MAX_ROUNDS = 5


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
