import numpy as np
import pytest
import tensorflow as tf

from coldchain.config.job import Machine
from coldchain.runtimes.variants import load_variant
from coldchain_registry.bundle import RunSettings, Variant
from tests.compiler.targets.converting import assert_same, case, written
from tests.models import normal


@pytest.mark.parametrize("target", ["onnx", "openvino"])
def test_a_model_that_numbers_its_tokens_compiles_for_one_shape_and_takes_others(target):
    def embed(ids):
        return tf.gather(normal(9, 4), ids) + tf.gather(normal(8, 4, seed=1), tf.range(tf.shape(ids)[1]))

    model = case(embed, {"ids": np.int32([[1, 8, 3]])}, {"ids": np.int32([[0, 2], [5, 7]])})
    file, _ = written(model, target)
    variant = Variant(target=target, file=file.name, size_bytes=0, settings=RunSettings(shapes={"ids": (1, 3)}))
    with load_variant(file.parent, variant, model.graph.contract, Machine()) as run:
        for feed, expected in zip(model.feeds, model.expected, strict=True):
            assert_same(run(feed)["y0"], expected["y0"])
