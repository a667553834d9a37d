"""Keras 3 layers whose own trace is wrong, large, or needs XLA."""

import keras
import numpy as np
import pytest

import coldchain
from tests.models import normal, ops_in, run_bundle

layers = keras.layers


def frozen(layer, shape, *batches, before=lambda x: x, **recipe):
    """The bundle's ops, once it has given Keras's own result for each batch."""
    x = keras.Input(shape, name="x")
    model = keras.Model(x, layers.Identity(name="y")(layer(before(x))))
    model.save("model.keras")
    assert coldchain.freeze("model.keras", "bundle", coldchain.Recipe(**recipe)).checks.verdict == "pass"
    for batch in batches:
        np.testing.assert_allclose(run_bundle("bundle", {"x": batch})["y"], model(batch), atol=1e-5)
    return ops_in("bundle")


@pytest.mark.parametrize("steps", [None, 9])
def test_time_distributed_is_one_product_for_any_number_of_steps(steps):
    assert frozen(layers.TimeDistributed(layers.Dense(2)), (steps, 3), normal(2, 9, 3)).count("MatMul") == 1


def test_time_distributed_hands_its_mask_on():
    words = normal(2, 5, 4, 3)
    words[0, 1, 2:] = 0
    frozen(layers.TimeDistributed(layers.GlobalAveragePooling1D()), (5, 4, 3), words, before=layers.Masking())


def test_a_layer_that_mixes_the_rows_of_a_batch_keeps_its_steps_apart():
    row = keras.Input((3,))
    centred = keras.Model(row, row - keras.ops.mean(row, axis=0))
    assert frozen(layers.TimeDistributed(centred), (4, 3), normal(5, 4, 3)).count("Mean") == 4


def test_a_grouped_3d_convolution_runs_without_xla():
    assert frozen(layers.Conv3D(4, 2, groups=2), (3, 4, 4, 6), normal(2, 3, 4, 4, 6)).count("Conv3D") == 2
