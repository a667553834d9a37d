"""The frozen GraphDef as a SavedModel: one file, with no variables, and one signature under the contract's names."""

from pathlib import Path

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
    file.write_bytes(wrapped((file.parents[1] / MODEL_FILE).read_bytes(), graph.contract))
    return Written([], None)


def wrapped(graph_def: bytes, contract: Contract) -> bytes:
    saved_model = SavedModel(saved_model_schema_version=1)
    meta_graph = saved_model.meta_graphs.add()
    meta_graph.meta_info_def.tags.append(tf.saved_model.SERVING)
    signature = meta_graph.signature_def[tf.saved_model.DEFAULT_SERVING_SIGNATURE_DEF_KEY]
    signature.method_name = tf.saved_model.PREDICT_METHOD_NAME
    for infos, specs in ((signature.inputs, contract.inputs), (signature.outputs, contract.outputs)):
        for name, spec in specs.items():
            infos[name].name, infos[name].dtype = spec.tensor, tf.as_dtype(spec.dtype).as_datatype_enum
            infos[name].tensor_shape.CopyFrom(tf.TensorShape(spec.shape).as_proto())
    require_within_limit(len(graph_def) + saved_model.ByteSize() + 16)
    meta_graph.graph_def.ParseFromString(graph_def)
    content: bytes = saved_model.SerializeToString(deterministic=True)
    return content
