"""The frozen GraphDef itself."""

from pathlib import Path

from coldchain.compiler.graph.graphdef import require_within_limit, to_skeleton
from coldchain.compiler.graph.model import Graph
from coldchain.compiler.graph.skeleton import Skeleton
from coldchain.compiler.passes.remapper import fence_wrong_fusions
from coldchain.compiler.passes.unfuse_small_products import unfuse_small_products
from coldchain.compiler.targets import Written
from coldchain.config.job import Machine
from coldchain.config.recipe import Recipe


def write(graph: Graph, file: Path, recipe: Recipe, machine: Machine) -> Written:
    require_within_limit(graph.weight_bytes())
    skeleton = for_tensorflow(graph, recipe)
    require_within_limit(skeleton.size_bytes())
    skeleton.write(file)
    return Written([], None)


def for_tensorflow(graph: Graph, recipe: Recipe) -> Skeleton:
    """The GraphDef, with the rewrites that make TensorFlow's runtime right and fast."""
    graph = graph.copy()
    if recipe.optimize and unfuse_small_products(graph):
        graph.prune()
    fence_wrong_fusions(graph)
    return to_skeleton(graph)
