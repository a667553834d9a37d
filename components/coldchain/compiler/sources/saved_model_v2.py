"""SavedModels written by TF2, among them those of Keras 2 and TF2 Hub modules."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import tensorflow as tf

from coldchain.compiler.graph.graphdef import from_graph_def, require_within_limit
from coldchain.compiler.graph.model import Graph
from coldchain.compiler.graph.node import Tensor
from coldchain.compiler.sources.base import Source
from coldchain.compiler.sources.choose_inputs_outputs import choose_signature, unknown_ops
from coldchain.compiler.portable.composite import by_name, leaves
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


def load(home: Path, meta_graph: Any, recipe: Recipe) -> Source:
    objects = meta_graph.object_graph_def.nodes
    graph = from_graph_def(meta_graph.graph_def)
    _scan_loading(graph, meta_graph, home, recipe.trust_source)
    names = sorted(name for name in meta_graph.signature_def if not name.startswith("__"))
    traced = sorted(c.local_name for c in objects[0].children if objects[c.node_id].function.concrete_functions)
    is_signature = recipe.signature in names or (bool(names) and recipe.signature not in traced)
    name = choose_signature(names if is_signature else traced, recipe.signature)
    if is_signature and not (recipe.inputs or recipe.outputs):
        _require_small_enough(graph, meta_graph.signature_def[name])

    if any("optimizer" in item.user_object.identifier for item in objects):
        import tf_keras  # noqa: F401 - registers the optimizer classes that the loader must revive
    try:
        with tf.device("/CPU:0"):
            loaded = tf.saved_model.load(str(home), tags=list(meta_graph.meta_info_def.tags))
    except Exception as error:  # the loader wraps some failures, and lets those of any other kind through
        if "Op type not registered" in str(error):
            raise unknown_ops([node for node in graph.nodes() if f"'{node.op}'" in str(error)]) from error
        raise load_failure(error) from error
    call, specs = _signature_call(loaded, name) if is_signature else _function_call(loaded, name)
    source = traced_source(format_name(meta_graph), call, specs, home, recipe)
    if recipe.signature or recipe.inputs or recipe.outputs or not is_signature or "__call__" not in traced:
        return source
    whole = Recipe(trust_source=recipe.trust_source)
    return replace(
        source, as_called=lambda: traced_source(source.format, *_function_call(loaded, "__call__"), home, whole)
    )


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


def _require_small_enough(graph: Graph, signature: Any) -> None:
    outputs = [part for info in signature.outputs.values() for part in info.composite_tensor.components or [info]]
    needed = graph.main.ancestors(Tensor.parse(info.name).node for info in outputs if info.name)
    require_within_limit(
        variable_bytes(node for node in graph.main if node.name in needed and node.op == "VarHandleOp")
    )


def _signature_call(loaded: Any, name: str) -> tuple[NamedCall, dict[str, Any]]:
    function = loaded.signatures[name]
    positional, keywords = function.structured_input_signature
    specs = {spec.name: spec for spec in positional} | dict(sorted(keywords.items()))
    # The closure holds `loaded`, because the function alone does not keep its variables alive.
    return lambda named: by_name(loaded.signatures[name](**named), [], "output"), specs


def _function_call(loaded: Any, name: str) -> tuple[NamedCall, dict[str, Any]]:
    """Call a traced function that is no signature, taking the trace that is for inference."""
    function = getattr(loaded, name)
    parameters = list(function.function_spec.fullargspec.args)
    traces = []
    for concrete in function.concrete_functions:
        positional, keywords = concrete.structured_input_signature
        arguments = dict(zip([p for p in parameters if p != "self"], positional, strict=False)) | keywords
        if arguments.get("training") is not True:
            traces.append((arguments, positional, keywords))
    # Keras saves the same trace more than once, under other tensor names.
    kinds = {str([getattr(leaf, "shape", leaf) for _, leaf in leaves(trace[0])]) for trace in traces}
    if len(kinds) != 1:
        raise Refused(
            f"its function {name} has {len(kinds)} traces for inference.\n  Save it again with `signatures=`."
        )
    arguments, positional, keywords = traces[0]
    tensors = tf.nest.map_structure(lambda leaf: leaf if isinstance(leaf, tf.TypeSpec) else None, arguments)
    given = [value for value in tensors.values() if any(leaf is not None for _, leaf in leaves(value))]
    specs = by_name(given[0] if len(given) == 1 and isinstance(given[0], dict) else tensors, [], "input")
    names = {id(spec): key for key, spec in specs.items()}

    def call(named: dict[str, Any]) -> dict[str, Any]:
        args, kwargs = tf.nest.map_structure(
            lambda leaf: named.get(names.get(id(leaf), ""), leaf), (positional, keywords)
        )
        return by_name(getattr(loaded, name)(*args, **kwargs), [], "output")

    return call, specs
