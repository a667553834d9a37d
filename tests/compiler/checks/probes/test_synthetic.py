"""Made-up inputs are valid for the model, and reach the places where a fault may hide."""

from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import coldchain
from coldchain.compiler.checks import sessions
from coldchain.compiler.probe_file import read_probes
from tests.compiler.checks.graphs import frozen
from tests.models import normal
from tests.saving import freeze, save_tf2


def fed(bundle, name="x"):
    assert bundle.checks.verdict == "pass"
    return [probe.inputs[name] for probe in read_probes(Path("bundle/probes.npz"), bundle.contract)]


def together(values):
    return np.concatenate([value.ravel() for value in values])


def test_sizes_ranges_and_flags_vary_and_are_seeded():
    def model(x, flag):
        return {"y": tf.where(flag, x, -x)}

    bundle = frozen(model, x=[None, None, 2], flag=("bool", []))
    first = Path("bundle/probes.npz").read_bytes()
    batches, lengths, _ = (set(sizes) for sizes in zip(*(value.shape for value in fed(bundle)), strict=True))
    assert 1 in batches and len(batches) > 2 and len(lengths) > 2
    tops = sorted(value.max() for value in fed(bundle))
    assert tops[0] < 1 and tops[-1] > 200 and together(fed(bundle)).min() < -1
    assert set(together(fed(bundle, "flag"))) == {False, True}
    frozen(model, x=[None, None, 2], flag=("bool", []))
    assert Path("bundle/probes.npz").read_bytes() == first


@pytest.mark.parametrize("dtype", ["int64", "float32"])
def test_ids_span_the_embedding(dtype):
    bundle = frozen(lambda x: {"y": tf.gather(normal(5000, 2), tf.cast(x, "int32"))}, x=(dtype, [None, 9]))
    ids = together(fed(bundle))
    assert (ids.min(), ids.max(), bundle.checks.dropped_probes) == (0, 4999, 0)
    assert len(set(ids)) > 300


@pytest.mark.parametrize("keys", [[b"north", b"south", b"east"], [70001, 90210, -12345]], ids=["words", "numbers"])
def test_keys_come_from_the_models_table_and_from_outside_it(keys):
    dtype = tf.string if isinstance(keys[0], bytes) else tf.int64
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(tf.constant(keys, dtype), [1.0, 2, 3]), 0)
    save_tf2(lambda x: {"y": table.lookup(x)}, [tf.TensorSpec([None], dtype, "x")], table=table)
    assert set(together(fed(freeze("model")))) > set(keys)


@pytest.mark.parametrize(
    ("dtype", "penalty", "counts"),
    [
        ("int32", lambda mask: (1 - mask) * -10000, 1),
        ("bool", lambda mask: (mask - 1) * 1e9, 1),
        ("float32", lambda mask: mask * -1e9, 0),
    ],
)
def test_an_attention_mask_is_zeros_and_ones_and_hides_no_whole_row(dtype, penalty, counts):
    def model(x, m):
        return {"y": tf.nn.softmax(x + penalty(tf.cast(m, "float32")[:, None]))}

    masks = fed(frozen(model, x=[None, 2, None], m=(dtype, [None, None])), "m")
    assert set(together(masks)) == {0, 1}
    assert all((mask[:, 0] == counts).all() for mask in masks)


def test_a_sound_that_is_scaled_up_is_no_mask():
    assert len(set(together(fed(frozen(lambda x: {"y": x * 32768}, x=[None, 9]))))) > 100


def parsed(x):
    features = {"age": tf.io.FixedLenFeature([2], tf.float32), "tags": tf.io.VarLenFeature(tf.int64)}
    record = tf.io.parse_example(x, features)
    return record["age"] + tf.cast(tf.sparse.reduce_sum(record["tags"], 1, keepdims=True), "float32")


@pytest.mark.parametrize(
    ("function", "spec"),
    [
        (parsed, ("string", [None])),
        (lambda x: tf.audio.decode_wav(x, 1, 400).audio, ("string", None)),
        (lambda x: tf.io.decode_jpeg(x, 3), ("string", [])),
        (lambda x: tf.strings.to_number(x), ("string", [None])),
        (lambda x: x @ normal(37, 2), None),
        (lambda x: tf.nn.conv2d(x, normal(3, 3, 5, 2), 1, "VALID"), None),
        (lambda x: tf.nn.space_to_depth(x, 32), [None, None, None, 1]),
        (lambda x: tf.reduce_sum(tf.math.log(x), 1, keepdims=True), [None, 9]),
        (lambda x: tf.linalg.matmul(x, x), [None, None]),
    ],
    ids=["example", "wav", "jpeg", "digits", "any rank", "convolution", "multiples", "positive", "square"],
)
def test_inputs_that_a_model_is_particular_about(function, spec):
    bundle = frozen(lambda x: {"y": function(x)}, x=spec)
    assert len(fed(bundle)) >= 6


def test_an_input_that_sets_a_tensors_size_stays_small():
    bundle = frozen(lambda size: {"y": tf.fill(size, size[0])}, size=("int32", [2]))
    assert together(fed(bundle, "size")).max() < 64


def test_sparse_and_ragged_inputs_are_well_formed():
    def model(a, b):
        return {"y": tf.sparse.sparse_dense_matmul(a, normal(11, 2)) + tf.reduce_sum(b, 1)[:, None]}

    module = tf.Module()
    specs = [tf.SparseTensorSpec([None, 11]), tf.RaggedTensorSpec([None, None])]
    module.__call__ = tf.function(model, input_signature=specs)
    tf.saved_model.save(module, "model", signatures={})
    checks = freeze("model").checks
    assert (checks.verdict, checks.dropped_probes) == ("pass", 0)


def test_a_model_that_rejects_them_all_asks_for_samples():
    def particular(x):
        with tf.control_dependencies([tf.debugging.assert_greater(x, 1000.0)]):
            return {"y": x * 2}

    with pytest.raises(coldchain.Refused, match=r"(?s)rejects every made-up input.*--samples"):
        frozen(particular, x=[None, 2])
    np.savez("real.npz", x=[[1001, 1002], [2000, 3000]])
    checks = frozen(particular, {"samples": "real.npz"}, x=[None, 2]).checks
    assert (checks.verdict, checks.probes, checks.dropped_probes) == ("pass", {"sample": 1}, 8)


def test_an_input_on_which_a_loop_never_ends_is_dropped(monkeypatch):
    monkeypatch.setattr(sessions, "_LOOP_LIMIT_MS", 300)
    bundle = frozen(lambda x: {"y": tf.while_loop(lambda v: v[0] < 500, lambda v: [v * 2], [x])[0]}, x=[2])
    assert all(value[0] > 0 for value in fed(bundle))
