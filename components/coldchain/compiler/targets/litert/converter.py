"""The worker's side of writing LiteRT. This is the only file that uses `tf.lite`."""

import re
from pathlib import Path

import numpy as np
import tensorflow as tf

from coldchain.compiler.graph.tf_private import SavedModel
from coldchain.compiler.graph.weights import mapped
from coldchain.compiler.probe_file import read_inputs
from coldchain.compiler.targets import Failure, Lowered, failure
from coldchain.compiler.targets.litert.weights import write_model
from coldchain_registry.bundle import Contract, TensorSpec
from coldchain_registry.errors import MissingExtra

_BLAMED = re.compile(r"'tf\.(\w+)' op|\bFlex([A-Z]\w+)")


def convert_graph(
    lowered: Lowered, file: Path, tf_ops: bool, precision: str, calibration: Path | None
) -> Failure | None:
    from ai_edge_litert.interpreter import Interpreter

    contract, folder = lowered.contract, lowered.file.parent
    keys = {name: f"coldchain_weight_{number}" for number, name in enumerate(lowered.weights)}
    as_inputs = {
        keys[name]: TensorSpec(tensor=f"{name}:0", dtype=item.dtype, shape=item.shape)
        for name, item in lowered.weights.items()
    }
    _wrap_as_saved_model(lowered.file, contract.model_copy(update={"inputs": contract.inputs | as_inputs}))
    try:
        converter = tf.lite.TFLiteConverter.from_saved_model(str(folder))
        converter.canonicalizing_inf_as_min_max_float = False
        if tf_ops:
            converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS, tf.lite.OpsSet.SELECT_TF_OPS]
        if precision != "float32":
            converter.optimizations = [tf.lite.Optimize.DEFAULT]
        if precision == "float16":
            converter.target_spec.supported_types = [tf.float16]
        if precision == "int8" and calibration:
            converter.representative_dataset = lambda: (probe.inputs for probe in read_inputs(calibration, contract))
        weights = {keys[name]: value for name, value in mapped(lowered.weights).items()}
        write_model(converter.convert(), weights, mapped(lowered.seeded), file, lowered.largest_file)
        del weights
        interpreter = Interpreter(str(file))
        if tf_ops:
            interpreter.allocate_tensors()
            interpreter.invoke()
    except Exception as error:  # the converter raises all kinds
        if tf_ops and "Flex delegate" in str(error):
            raise MissingExtra(
                "The LiteRT file needs TensorFlow ops, and the installed ai-edge-litert has no Flex delegate to check "
                "them with.\n  Install a build that has one, or cut those ops off with --input or --output."
            ) from error
        return failure(error, (first or second for first, second in _BLAMED.findall(str(error))))
    return None


def runtime_needs(file: Path) -> list[str]:
    """The converter notes the first release that has every op of the file, in the version that it uses."""
    from ai_edge_litert.schema_py_generated import Model

    model = Model.GetRootAs(np.memmap(file, mode="r").data)
    notes = (model.Metadata(number) for number in range(model.MetadataLength()))
    buffers = (model.Buffers(note.Buffer()) for note in notes if note.Name() == b"min_runtime_version")
    releases = (buffer.DataAsNumpy().tobytes().rstrip(b"\0").decode() for buffer in buffers if buffer.DataLength())
    return [f"LiteRT, or TensorFlow Lite {release} or later" for release in releases if release]


def _wrap_as_saved_model(graph_file: Path, contract: Contract) -> None:
    """Only a SavedModel gives the converter a signature, whose keys are the names that users see."""
    saved = SavedModel(saved_model_schema_version=1)
    meta_graph = saved.meta_graphs.add()
    meta_graph.meta_info_def.tags.append("serve")
    meta_graph.graph_def.ParseFromString(graph_file.read_bytes())
    nodes = {node.name: node for node in meta_graph.graph_def.node}
    signature = meta_graph.signature_def["serving_default"]
    for side, specs in ((signature.inputs, contract.inputs), (signature.outputs, contract.outputs)):
        for name, spec in specs.items():
            node = nodes[spec.tensor.removesuffix(":0")]
            side[name].name, side[name].dtype = spec.tensor, node.attr["dtype" if "dtype" in node.attr else "T"].type
            side[name].tensor_shape.CopyFrom(tf.TensorShape(spec.shape).as_proto())
    graph_file.with_name("saved_model.pb").write_bytes(saved.SerializeToString())
