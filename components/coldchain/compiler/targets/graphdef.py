"""The frozen GraphDef itself."""

from pathlib import Path

from coldchain.compiler.graph.graphdef import require_within_limit, to_graph_def
from coldchain.compiler.graph.model import Graph
from coldchain.compiler.passes.remapper import fence_wrong_fusions
from coldchain.compiler.passes.unfuse_small_products import unfuse_small_products
from coldchain.compiler.targets import Written
from coldchain.config.job import Machine
from coldchain.config.recipe import Recipe


def write(graph: Graph, file: Path, recipe: Recipe, machine: Machine) -> Written:
    require_within_limit(graph.weight_bytes())
    graph = graph.copy()
    if recipe.optimize and unfuse_small_products(graph):
        graph.prune()
    fence_wrong_fusions(graph)
    content = to_graph_def(graph).SerializeToString(deterministic=True)
    require_within_limit(len(content))
    file.write_bytes(content)
    return Written([], None)
