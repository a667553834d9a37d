"""Finding the pass after which a graph no longer computes what the source does."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import wraps

from coldchain.compiler.checks.compare.judge import Judgement, load_and_judge
from coldchain.compiler.checks.compare.variants import faults
from coldchain.compiler.checks.diagnose.divergence import first_divergence
from coldchain.compiler.graph.errors import brief
from coldchain.compiler.graph.fences import fence_every_op
from coldchain.compiler.graph.model import Graph
from coldchain.compiler.graph.session import graph_runner, without_remapping
from coldchain.compiler.passes.optimize import Pass, run_passes
from coldchain.compiler.passes.remapper import fence_wrong_fusions
from coldchain.compiler.probe_file import Probe
from coldchain_registry.bundle import PassRecord
from coldchain_registry.errors import ColdchainError

RUNTIME_REWRITES = "The graph is right as it is written, but TensorFlow's runtime rewrites it into one that differs."


@dataclass
class BrokenPass(Exception):
    rewrite: Pass
    details: list[str]


def judge_graph(graph: Graph, probes: Callable[[], Iterable[Probe]]) -> Judgement:
    """Judge the graph itself: what TensorFlow's optimizer makes of it is not held against it."""

    def judged(fence: Callable[[Graph], object]) -> Judgement:
        fence(fenced := graph.copy())
        return load_and_judge(lambda: graph_runner(fenced), probes(), graph.contract)

    with without_remapping():
        check = judged(fence_wrong_fusions)
        return judged(fence_every_op) if check.verdict == "fail" else check


def run_watched(graph: Graph, passes: Sequence[Pass], probes: Sequence[Probe] = ()) -> list[PassRecord]:
    """`run_passes`, raising `BrokenPass` for one that raises, or after which the graph fails on `probes`."""

    def watched(rewrite: Pass) -> Pass:
        @wraps(rewrite)
        def run(graph: Graph) -> bool:
            before = graph.copy() if probes else graph
            try:
                if changed := rewrite(graph):
                    graph.prune()
            except (ColdchainError, MemoryError):
                raise
            except Exception as error:
                raise BrokenPass(rewrite, [f"it raises {type(error).__name__}: {brief(error)}."]) from error
            if changed and probes and (check := judge_graph(graph, lambda: probes)).verdict == "fail":
                raise BrokenPass(rewrite, [*faults(check), *first_divergence([before], graph, probes[-1], check)])
            return changed

        return run

    return run_passes(graph, [watched(rewrite) for rewrite in passes])
