"""The frozen graph as a SavedModel, with one signature under the contract's names.

It is one file with no variables, unless that would be over 2 GiB. Then the heaviest weights are in `variables`.
"""

from contextlib import closing
from pathlib import Path
from typing import Any

import tensorflow as tf

from coldchain.compiler.graph.graphdef import MODEL_FILE, fits_one_file, require_within_limit
from coldchain.compiler.graph.model import Graph
from coldchain.compiler.graph.session import session_config
from coldchain.compiler.graph.skeleton import Skeleton
from coldchain.compiler.graph.tf_private import SavedModel
from coldchain.compiler.graph.weight_variables import assign, make_variables
from coldchain.compiler.targets import Written
from coldchain.compiler.targets.graphdef import for_tensorflow
from coldchain.config.job import Machine
from coldchain.config.recipe import Recipe
from coldchain.runtimes.arrays import Arrays
from coldchain_registry.bundle import Contract

_CHECKPOINT = "variables/variables"
_PATH, _RESTORE = "coldchain/checkpoint", "coldchain/restore"


def write(graph: Graph, file: Path, recipe: Recipe, machine: Machine) -> Written:
    """If the bundle has a model.pb, it wraps that, with whatever fences TensorFlow's runtime was found to need."""
    frozen = file.parents[1] / MODEL_FILE
    graph_def = Skeleton.read(frozen, tf.compat.v1.GraphDef) if frozen.exists() else for_tensorflow(graph, recipe)
    saved_model = graph_def.part(_wrapper(graph.contract))
    (meta_graph,) = saved_model.message.meta_graphs
    meta_graph.graph_def.CopyFrom(graph_def.message)
    if not (frozen.exists() and fits_one_file(saved_model.size_bytes())):
        variables = make_variables(graph_def.part(meta_graph.graph_def))
        require_within_limit(saved_model.size_bytes(), "a SavedModel, in constants that are not numbers,")
        if variables:
            _save(variables, file.parent / _CHECKPOINT)
            _add_restoring(variables, meta_graph)
    saved_model.write(file)
    return Written([], None)


def read_graph(file: Path, target: str, contract: Contract) -> Skeleton:
    """The GraphDef of a graphdef or savedmodel variant. Raises `ValueError` if there is more that loading might run."""
    if target == "graphdef":
        return Skeleton.read(file, tf.compat.v1.GraphDef)
    saved_model, graph_def = Skeleton.read(file, SavedModel), tf.compat.v1.GraphDef()
    for meta_graph in saved_model.message.meta_graphs:
        graph_def.CopyFrom(meta_graph.graph_def)
        meta_graph.ClearField("graph_def")
        if meta_graph.saver_def == _saver():
            meta_graph.ClearField("saver_def")
            for node in (node for node in graph_def.node if node.name == _PATH):  # as a loader feeds it
                node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(str(file.parent / _CHECKPOINT)))
    if saved_model.message != _wrapper(contract):
        raise ValueError("it is not one graph with the contract as its only signature")
    return saved_model.part(graph_def)


def _wrapper(contract: Contract) -> Any:
    saved_model = SavedModel(saved_model_schema_version=1)
    meta_graph = saved_model.meta_graphs.add()
    meta_graph.meta_info_def.tags.append(tf.saved_model.SERVING)
    signature = meta_graph.signature_def[tf.saved_model.DEFAULT_SERVING_SIGNATURE_DEF_KEY]
    signature.method_name = tf.saved_model.PREDICT_METHOD_NAME
    for infos, specs in ((signature.inputs, contract.inputs), (signature.outputs, contract.outputs)):
        for name, spec in specs.items():
            infos[name].name, infos[name].dtype = spec.tensor, tf.as_dtype(spec.dtype).as_datatype_enum
            infos[name].tensor_shape.CopyFrom(tf.TensorShape(spec.shape).as_proto())
    return saved_model


def _saver() -> Any:
    """Loaders want to be told of an op that saves too. Nothing runs that."""
    kind, path = tf.compat.v1.train.SaverDef, f"{_PATH}:0"
    return kind(filename_tensor_name=path, save_tensor_name=path, restore_op_name=_RESTORE, version=kind.V2)


def _save(variables: Arrays, checkpoint: Path) -> None:
    """The arrays are fed to a session, since eager TensorFlow would copy them."""
    checkpoint.parent.mkdir(exist_ok=True)
    with tf.Graph().as_default() as graph:
        feeds = {tf.compat.v1.placeholder(value.dtype): value for value in variables.values()}
        whole = [""] * len(variables)
        save = tf.raw_ops.SaveV2(
            prefix=str(checkpoint), tensor_names=list(variables), shape_and_slices=whole, tensors=list(feeds)
        )
    with closing(tf.compat.v1.Session(graph=graph, config=session_config())) as session:
        session.run(save, feeds)


def _add_restoring(variables: Arrays, meta_graph: Any) -> None:
    with tf.Graph().as_default() as graph:
        path = tf.constant(_CHECKPOINT, name=_PATH)  # a loader feeds it
        with tf.name_scope(f"{_RESTORE}_weights"):
            dtypes, whole = [value.dtype for value in variables.values()], [""] * len(variables)
            read = tf.raw_ops.RestoreV2(
                prefix=path, tensor_names=list(variables), shape_and_slices=whole, dtypes=dtypes
            )
            writes = [assign(*variable, tensor) for variable, tensor in zip(variables.items(), read, strict=True)]
        tf.group(writes, name=_RESTORE)
    meta_graph.graph_def.node.extend(graph.as_graph_def().node)
    meta_graph.saver_def.CopyFrom(_saver())
