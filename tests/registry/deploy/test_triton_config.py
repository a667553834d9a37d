"""tests/integration/triton gives such files to the real server."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import tensorflow as tf

from coldchain.compiler.stages.convert import write_variant
from coldchain.config.job import Machine
from coldchain.config.recipe import Recipe
from coldchain_registry.bundle import Contract, Domain, TensorSpec, Variant
from coldchain_registry.deploy import triton
from tests.compiler.targets.converting import case


def spec(dtype, shape):
    return TensorSpec(tensor="x:0", dtype=dtype, shape=shape)


def test_scalars_fixed_shapes_odd_names_and_the_domains_output_are_described():
    contract = Contract(
        inputs={'a"\n}': spec("bfloat16", ()), "ids": spec("uint8", None)}, outputs={"y": spec("bool", (None, 2))}
    )
    variant = Variant(target="onnx", file="", size_bytes=0, input_shapes={"ids": (1, 5)}, domain=Domain(output="ok"))
    assert list(triton.obstacles(contract, variant)) == []
    assert triton.shared_files("m", contract, variant, [])["config.pbtxt"].decode().splitlines()[-4:] == [
        r'input { name: "a\042\012}" data_type: TYPE_FP32 dims: [1] }',
        'input { name: "ids" data_type: TYPE_UINT8 dims: [1, 5] }',
        'output { name: "y" data_type: TYPE_BOOL dims: [-1, 2] }',
        'output { name: "ok" data_type: TYPE_INT32 dims: [1] }',
    ]
    unknown = variant.model_copy(update={"input_shapes": {}})
    assert list(triton.obstacles(contract, unknown)) == ['Triton cannot describe input "ids", which is uint8[...]']


@pytest.mark.slow
def test_an_output_has_the_shape_that_onnx_runtime_infers():
    graph = case(
        lambda x: {"y": tf.tanh(x)}, {"x": np.ones((2, 3), "float32")}, {"x": np.ones((1, 3), "float32")}
    ).graph
    vague = graph.contract.outputs["y"].model_copy(update={"shape": (None, None)})
    graph.contract = graph.contract.model_copy(update={"outputs": {"y": vague}})
    variant = write_variant(graph, "onnx", Path.cwd(), Recipe(), Machine())
    assert onnxruntime.InferenceSession(variant.file).get_outputs()[0].shape[1] == 3
    config = triton.shared_files("m", graph.contract, variant, [])["config.pbtxt"]
    assert b'name: "y" data_type: TYPE_FP32 dims: [-1, 3]' in config
