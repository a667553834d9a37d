"""SavedModels and Hub modules: choosing the meta graph, and opening those written by TF1."""

from pathlib import Path
from typing import Any

import tensorflow as tf

from coldchain.compiler.graph.graphdef import from_skeleton
from coldchain.compiler.graph.node import Tensor, decode_shape
from coldchain.compiler.graph.skeleton import Skeleton
from coldchain.compiler.graph.tf_private import AssetFileDef, SavedModel
from coldchain.compiler.portable.composite import part_names
from coldchain.compiler.sources import saved_model_v2
from coldchain.compiler.sources.base import Outline, Request, Source
from coldchain.compiler.sources.choose_inputs_outputs import choose_signature
from coldchain.compiler.sources.in_session import session_source
from coldchain.compiler.sources.protos import read_proto, require_checkpoint
from coldchain.compiler.sources.safety import asset_path
from coldchain.compiler.sources.session_start import Saved
from coldchain_registry.bundle import Contract, TensorSpec
from coldchain_registry.errors import Refused, UsageError

_GRAPH_FILES = ("saved_model.pb", "saved_model.pbtxt")
_INIT_SIGNATURE = "__saved_model_init_op"


def recognises(path: Path, head: bytes) -> bool:
    return any((path / name).is_file() for name in _GRAPH_FILES) or path.name in (*_GRAPH_FILES, "tfhub_module.pb")


def outline(request: Request) -> Outline:
    home, meta_graph, graph_def = _read(request)
    return Outline(_format_name(home, meta_graph), _signatures(meta_graph), graph_def)


def load(request: Request) -> Source:
    home, meta_graph, graph_def = _read(request)
    checkpoint: Path | None = home / "variables" / "variables"
    if any(home.glob("variables/variables*")):
        require_checkpoint(home / "variables" / "variables")
    else:
        checkpoint = None
    if meta_graph.HasField("object_graph_def"):
        return saved_model_v2.load(home, meta_graph, from_skeleton(graph_def), request.recipe)

    signatures, recipe = _signatures(meta_graph), request.recipe
    wanted = recipe.signature or (signatures and not (recipe.inputs and recipe.outputs))
    signature = signatures[choose_signature(list(signatures), recipe.signature)] if wanted else None
    saved = Saved(
        _format_name(home, meta_graph),
        graph_def,
        home,
        signature,
        checkpoint,
        meta_graph.saver_def,
        {Tensor.parse(asset.tensor_info.name).node: asset_path(home, asset.filename) for asset in _assets(meta_graph)},
        _init_ops(meta_graph),
    )
    return session_source(saved, request.recipe)


def entry_point(request: Request) -> tuple[str, list[str], str, bool]:
    """The folder and tags to load, the name of what `load` calls in it, and whether that is a signature."""
    home, meta_graph, _ = _read(request)
    if meta_graph.HasField("object_graph_def"):
        name, is_signature = saved_model_v2.choose_function(meta_graph, request.recipe)
    else:
        name, is_signature = choose_signature(list(_signatures(meta_graph)), request.recipe.signature), True
    return str(home), list(meta_graph.meta_info_def.tags), name, is_signature


def _read(request: Request) -> tuple[Path, Any, Skeleton]:
    """The folder, the meta graph that is asked for, and its GraphDef."""
    home = request.path if request.path.is_dir() else request.path.parent
    file = next((home / name for name in _GRAPH_FILES if (home / name).is_file()), None)
    if file is None:
        raise Refused("its saved_model.pb is missing.")
    saved_model = read_proto(file, SavedModel)
    meta_graph = _choose_meta_graph(saved_model.message, request.recipe.tags)
    return home, meta_graph, saved_model.part(meta_graph.graph_def)


def _format_name(home: Path, meta_graph: Any) -> str:
    if meta_graph.HasField("object_graph_def"):
        return saved_model_v2.format_name(meta_graph)
    return "TF1 Hub module" if (home / "tfhub_module.pb").exists() else "TF1 SavedModel"


def _signatures(meta_graph: Any) -> dict[str, Contract]:
    return {
        name: Contract(inputs=_specs(signature.inputs), outputs=_specs(signature.outputs))
        for name, signature in sorted(meta_graph.signature_def.items())
        if not name.startswith("__")
    }


def _choose_meta_graph(saved_model: Any, tags: tuple[str, ...]) -> Any:
    by_tags = {frozenset(graph.meta_info_def.tags): graph for graph in saved_model.meta_graphs}
    choices = "; ".join(" ".join(f"--tag {tag}" for tag in sorted(key)) or "no --tag" for key in by_tags)
    if not by_tags:
        raise Refused("its saved_model.pb is empty.\n  Save or copy it again.")
    if tags and frozenset(tags) not in by_tags:
        raise UsageError(f"The model has no graph with the tags {', '.join(tags)}. The choices are: {choices}.")
    for key in (frozenset(tags), frozenset({"serve"})):
        if key in by_tags:
            return by_tags[key]
    if len(by_tags) > 1:
        raise Refused(f"it holds several graphs.\n  Choose one with: {choices}.")
    return saved_model.meta_graphs[0]


def _specs(infos: Any) -> dict[str, TensorSpec]:
    specs = {}
    for name, info in sorted(infos.items()):
        shape = decode_shape(info.tensor_shape) if info.HasField("tensor_shape") else None
        if info.HasField("coo_sparse"):
            parts, rank = info.coo_sparse, None if shape is None else len(shape)
            specs[f"{name}/indices"] = _spec(parts.indices_tensor_name, tf.int64, (None, rank))
            specs[f"{name}/values"] = _spec(parts.values_tensor_name, info.dtype, (None,))
            specs[f"{name}/dense_shape"] = _spec(parts.dense_shape_tensor_name, tf.int64, (rank,))
        elif info.HasField("composite_tensor"):
            encoded = info.composite_tensor
            sparse = encoded.type_spec.type_spec_class == encoded.type_spec.SPARSE_TENSOR_SPEC
            value = tf.SparseTensorSpec() if sparse else tf.RaggedTensorSpec(ragged_rank=len(encoded.components) - 1)
            specs |= _specs(dict(zip(part_names(name, value), encoded.components, strict=True)))
        elif info.name and info.dtype:  # a training signature may name an op, which is no tensor
            specs[name] = _spec(info.name, info.dtype, shape)
    return specs


def _spec(tensor: str, dtype: Any, shape: Any) -> TensorSpec:
    return TensorSpec(tensor=str(Tensor.parse(tensor)), dtype=tf.as_dtype(dtype).base_dtype.name, shape=shape)


def _assets(meta_graph: Any) -> list[Any]:
    packed = meta_graph.collection_def["saved_model_assets"].any_list.value
    return [*meta_graph.asset_file_def, *(AssetFileDef.FromString(item.value) for item in packed)]


def _init_ops(meta_graph: Any) -> list[str]:
    if _INIT_SIGNATURE in meta_graph.signature_def:
        names = [meta_graph.signature_def[_INIT_SIGNATURE].outputs[_INIT_SIGNATURE].name]
    else:
        collections = ("saved_model_main_op", "legacy_init_op", "table_initializer")
        names = next(filter(None, (list(meta_graph.collection_def[key].node_list.value) for key in collections)), [])
    return [Tensor.parse(name).node for name in names]
