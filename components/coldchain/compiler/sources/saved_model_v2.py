"""SavedModels written by TF2, among them those of Keras 2 and TF2 Hub modules."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import tensorflow as tf

from coldchain.compiler.graph.model import Graph
from coldchain.compiler.graph.node import Tensor
from coldchain.compiler.memory import require_memory
from coldchain.compiler.portable.saved_calls import AmbiguousTraces, function_call, signature_call
from coldchain.compiler.sources.base import Source
from coldchain.compiler.sources.choose_inputs_outputs import choose_signature, unknown_ops
from coldchain.compiler.sources.protos import load_failure
from coldchain.compiler.sources.safety import asset_path, scan_set_up, variable_bytes
from coldchain.compiler.sources.traced import NamedCall, traced_source
from coldchain.config.recipe import Recipe
from coldchain_registry.errors import Refused

# The functions of a table or other resource that loading and unloading it call.
_LIFECYCLE = ("_create_resource", "_initialize", "_destroy_resource")


def format_name(meta_graph: Any) -> str:
    from_keras = any(item.user_object.identifier.startswith("_tf_keras") for item in meta_graph.object_graph_def.nodes)
    return "Keras 2 SavedModel" if from_keras else "TF2 SavedModel"


def choose_function(meta_graph: Any, recipe: Recipe) -> tuple[str, bool]:
    """The name of what is to be called, and whether that is a signature or else a traced function."""
    names, traced = sorted(name for name in meta_graph.signature_def if not name.startswith("__")), _traced(meta_graph)
    is_signature = recipe.signature in names or (bool(names) and recipe.signature not in traced)
    return choose_signature(names if is_signature else traced, recipe.signature), is_signature


def load(home: Path, meta_graph: Any, graph: Graph, recipe: Recipe) -> Source:
    objects = meta_graph.object_graph_def.nodes
    _scan_loading(graph, meta_graph, home, recipe.trust_source)
    name, is_signature = choose_function(meta_graph, recipe)
    require_memory(_weight_bytes(graph, meta_graph.signature_def[name] if is_signature else None), recipe)

    if any("optimizer" in item.user_object.identifier for item in objects):
        import tf_keras  # noqa: F401 - registers the optimizer classes that the loader must revive
    try:
        with tf.device("/CPU:0"):
            loaded = tf.saved_model.load(str(home), tags=list(meta_graph.meta_info_def.tags))
    except Exception as error:  # the loader wraps some failures, and lets those of any other kind through
        if "Op type not registered" in str(error):
            raise unknown_ops([node for node in graph.nodes() if f"'{node.op}'" in str(error)]) from error
        raise load_failure(error) from error
    call, specs = signature_call(loaded, name) if is_signature else _function_call(loaded, name)
    source = traced_source(format_name(meta_graph), call, specs, home, recipe)
    if recipe.signature or recipe.inputs or recipe.outputs or not is_signature or "__call__" not in _traced(meta_graph):
        return source
    whole = Recipe(trust_source=recipe.trust_source)
    return replace(
        source, as_called=lambda: traced_source(source.format, *_function_call(loaded, "__call__"), home, whole)
    )


def _traced(meta_graph: Any) -> list[str]:
    objects = meta_graph.object_graph_def.nodes
    return sorted(c.local_name for c in objects[0].children if objects[c.node_id].function.concrete_functions)


def _function_call(loaded: Any, name: str) -> tuple[NamedCall, dict[str, Any]]:
    try:
        return function_call(loaded, name)
    except AmbiguousTraces as error:
        raise Refused(str(error)) from error


def _scan_loading(graph: Graph, meta_graph: Any, home: Path, trusted: bool) -> None:
    objects = meta_graph.object_graph_def.nodes
    run_on_load = [child.node_id for item in objects for child in item.children if child.local_name in _LIFECYCLE]
    run_on_load += [saveable.restore_function for item in objects for saveable in item.saveable_objects.values()]
    for item in (objects[index] for index in run_on_load):
        for name in filter(
            None, [*item.function.concrete_functions, item.bare_concrete_function.concrete_function_name]
        ):
            body = graph.functions[name]
            bound = [objects[index] for index in meta_graph.object_graph_def.concrete_functions[name].bound_inputs]
            assets = {
                argument: asset_path(home, meta_graph.asset_file_def[captured.asset.asset_file_def_index].filename)
                for argument, captured in zip(body.inputs[::-1], bound[::-1], strict=False)
                if captured.HasField("asset")
            }
            scan_set_up(Graph(body, graph.functions), list(body.nodes), assets, home, trusted)


def _weight_bytes(graph: Graph, signature: Any) -> int:
    """Those of the variables that a signature reads, or without one those of all."""
    if signature is None:
        return variable_bytes(graph.main)
    outputs = [part for info in signature.outputs.values() for part in info.composite_tensor.components or [info]]
    needed = graph.main.ancestors(Tensor.parse(info.name).node for info in outputs if info.name)
    return variable_bytes(node for node in graph.main if node.name in needed)
