"""The worker's side of lowering an OpenVINO file's precision, with NNCF.

Only layers with weights are quantized. What lies between them stays in floats, so each can be put back on its own.
"""

import importlib
import math
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from coldchain.compiler.probe_file import read_inputs
from coldchain.compiler.targets.quantizing import Method, refusing_for, with_followers, work_of
from coldchain.config.targets import TARGETS
from coldchain.runtimes.openvino import import_openvino
from coldchain_registry.bundle import Contract
from coldchain_registry.errors import Refused

METHODS = {
    "int8": (
        Method(smoothing=0.8, calibration="min-max", bias_correction=True),
        Method(smoothing=0.5, calibration="min-max", bias_correction=True),
        Method(smoothing=0.8, calibration="percentile", bias_correction=True),
        Method(calibration="mean min-max", bias_correction=True),
    ),
    "int8-dynamic": (Method(),),
}
_BFLOAT16, _GROUP = {"INFERENCE_PRECISION_HINT": "bf16"}, "DYNAMIC_QUANTIZATION_GROUP_SIZE"
PROPERTIES = {
    "bfloat16": _BFLOAT16,
    "int8-weights": {_GROUP: "0"},
    "int8-weights-bfloat16": {_GROUP: "0"} | _BFLOAT16,
    "int8-dynamic": {_GROUP: "32"},
    "int8-bfloat16": _BFLOAT16,
}
_PRODUCTS = ("Convolution", "ConvolutionBackpropData", "GroupConvolution", "MatMul")
_RANGES = {"min-max": "MINMAX", "mean min-max": "MEAN_MINMAX", "percentile": "MEAN_QUANTILE"}


def quantize_file(
    full: Path, file: Path, calibration: Path, precision: str, contract: Contract, method: Method
) -> None:
    TARGETS["openvino"].require_precision(precision)
    openvino = import_openvino()
    with refusing_for("OpenVINO"):
        model = openvino.Core().read_model(full)
        if "int8" in precision and not _layers(model):
            raise Refused("It has no convolution or matrix product to quantize.")
        if precision == "int8":
            model = _static(model, [probe.inputs for probe in read_inputs(calibration, contract)], method)
        elif "int8" in precision:
            model = _import_nncf().compress_weights(model)
        openvino.save_model(model, file, compress_to_fp16=precision == "float16")


def layer_work(full: Path, calls: Path, contract: Contract) -> dict[str, int]:
    """How much work each layer is in the first call. One whose shape stays open counts as applied once."""
    model, work = import_openvino().Core().read_model(full), {}
    with suppress(RuntimeError):
        model.reshape({name: list(value.shape) for name, value in next(read_inputs(calls, contract)).inputs.items()})
    for name, op in _layers(model).items():
        weights, result = next(filter(_is_weight, op.input_values())), op.get_output_partial_shape(0)
        sizes = result.to_shape() if result.is_static else [1, 1]
        positions = math.prod(sizes) // max(
            1, sizes[len(sizes) - 1 if op.get_type_name() == "MatMul" else 1 % len(sizes)]
        )
        work[name] = 1 if op.get_type_name() == "Gather" else work_of(math.prod(weights.shape), positions)
    return work


def mix_layers(full: Path, lowered: Path, file: Path, kept: list[str], exact: list[str]) -> None:
    """Write `lowered` with the `kept` layers as they are in `full`. The `exact` ones never compute in bfloat16."""
    openvino = import_openvino()
    with refusing_for("OpenVINO"):
        original, model = (openvino.Core().read_model(path) for path in (full, lowered))
        layers, ops = _layers(original), {op.get_friendly_name(): op for op in model.get_ops()}
        for name in kept:
            followers = (port.get_node() for port in layers[name].output(0).get_target_inputs())
            for source in (layers[name], *(op for op in followers if op.get_type_name() == "Add")):  # its bias
                for port, value in zip(ops[source.get_friendly_name()].inputs(), source.input_values(), strict=True):
                    if _is_fixed(value):
                        port.replace_source_output(value)
                    elif source is layers[name]:
                        port.replace_source_output(ops[value.get_node().get_friendly_name()].output(value.get_index()))
        openvino.save_model(model, file, compress_to_fp16=False)
        if exact:
            sources = (
                (op.get_friendly_name(), [value.get_node().get_friendly_name() for value in op.input_values()])
                for op in model.get_ordered_ops()
                if op.get_type_name() != "Constant"
            )
            _mark_precise(file, with_followers(sources, layers, exact))


def runtime_needs(file: Path) -> list[str]:
    release = ".".join(import_openvino().get_version().split(".")[:2])
    return [f"OpenVINO {release} or later"]


def _import_nncf() -> Any:
    """The worker hides these packages from TensorFlow, and NNCF needs them. Its telemetry is OpenVINO's."""
    for name in ("pandas", "scipy"):
        if sys.modules.get(name, name) is None:
            del sys.modules[name]
    return importlib.import_module("nncf")


def _static(model: Any, feeds: list[Any], method: Method) -> Any:
    nncf = _import_nncf()
    from nncf.quantization.range_estimator import RangeEstimatorParametersSet

    layers = {name for name, op in _layers(model).items() if op.get_type_name() in _PRODUCTS}
    others = [op for op in model.get_ops() if op.inputs() and op.get_type_name() != "Result"]
    ignored = [op.get_friendly_name() for op in others if not _is_fixed(op.output(0))]
    feeds = [{name: x.astype("S") if x.dtype == object else x for name, x in feed.items()} for feed in feeds]
    alpha = method.smoothing or -1
    return nncf.quantize(
        model,
        nncf.Dataset(feeds),
        preset=nncf.QuantizationPreset.MIXED,
        subset_size=len(feeds),
        model_type=nncf.ModelType.TRANSFORMER if method.smoothing else None,  # which is what turns smoothing on
        ignored_scope=nncf.IgnoredScope(names=[name for name in ignored if name not in layers], validate=False),
        advanced_parameters=nncf.AdvancedQuantizationParameters(
            overflow_fix=nncf.OverflowFix.DISABLE if method.needs_vnni else nncf.OverflowFix.ENABLE,
            disable_bias_correction=not method.bias_correction,
            smooth_quant_alphas=nncf.AdvancedSmoothQuantParameters(convolution=alpha, matmul=alpha),
            activations_range_estimator_params=getattr(RangeEstimatorParametersSet, _RANGES[str(method.calibration)]),
        ),
    )


def _layers(model: Any) -> dict[str, Any]:
    """The products with weights and the lookups in a table of them, in the order that they run."""
    return {
        op.get_friendly_name(): op
        for op in model.get_ordered_ops()
        if op.get_type_name() in (*_PRODUCTS, "Gather")
        and any(map(_is_weight, op.input_values()))
        and not _is_fixed(op.output(0))
    }


def _is_weight(value: Any) -> bool:
    return bool(value.get_element_type().is_real() and _is_fixed(value) and len(value.shape) > 1)


def _is_fixed(value: Any, depth: int = 3) -> bool:
    """Whether it is a constant, or one that has been rearranged a little."""
    op = value.get_node()
    inputs = op.input_values()
    return op.get_type_name() == "Constant" or bool(depth and inputs and all(_is_fixed(x, depth - 1) for x in inputs))


def _mark_precise(file: Path, names: set[str]) -> None:
    """The file format has this mark, and the Python interface cannot set it."""
    tree = ElementTree.parse(file)
    for layer in (layer for layer in tree.iter("layer") if layer.get("name") in names):
        marks = layer.find("rt_info")
        marks = ElementTree.SubElement(layer, "rt_info") if marks is None else marks
        ElementTree.SubElement(marks, "attribute", name="precise", version="0")
    tree.write(file)
