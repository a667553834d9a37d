"""The frozen GraphDef as a SavedModel: one file, with no variables, and one signature under the contract's names."""

from pathlib import Path
from typing import Any

import tensorflow as tf

from coldchain.compiler.graph.graphdef import MODEL_FILE, require_within_limit
from coldchain.compiler.graph.model import Graph
from coldchain.compiler.graph.tf_private import SavedModel
from coldchain.compiler.targets import Written
from coldchain.config.job import Machine
from coldchain.config.recipe import Recipe
from coldchain_registry.bundle import Contract


def write(graph: Graph, file: Path, recipe: Recipe, machine: Machine) -> Written:
    """It wraps the bundle's model.pb, which has whatever fences TensorFlow's runtime was found to need."""
    graph_def, saved_model = (file.parents[1] / MODEL_FILE).read_bytes(), _wrapper(graph.contract)
    require_within_limit(len(graph_def) + saved_model.ByteSize() + 16)
    saved_model.meta_graphs[0].graph_def.ParseFromString(graph_def)
    file.write_bytes(saved_model.SerializeToString(deterministic=True))
    return Written([], None)


def unwrapped(content: bytes, contract: Contract) -> Any:
    """The GraphDef in a file that `write` wrote. Raises `ValueError` if it has more, which loading it might run."""
    saved_model, graph_def = SavedModel.FromString(content), tf.compat.v1.GraphDef()
    for meta_graph in saved_model.meta_graphs:
        graph_def.CopyFrom(meta_graph.graph_def)
        meta_graph.ClearField("graph_def")
    if saved_model != _wrapper(contract):
        raise ValueError("it is not one graph with the contract as its only signature")
    return graph_def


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
