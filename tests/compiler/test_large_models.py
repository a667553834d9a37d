"""Weights that are held apart from the graph, and models that no GraphDef can hold, with the limits lowered."""

from pathlib import Path

import mlflow
import numpy as np
import pytest
import tensorflow as tf

import coldchain
from coldchain_registry.errors import Refused
from tests.models import normal, register
from tests.saving import save_tf2

TARGETS = ["onnx", "litert", "openvino", "tfjs", "savedmodel"]
TABLE, IDS = normal(5000, 64) / 4, np.int32([[1, 4999, 7], [0, 2500, 3]])
pytestmark = pytest.mark.usefixtures("weights_apart")


def answers(bundle, variant, **feed):
    with coldchain.load(bundle, variant, allow_unsigned=True) as model:
        return model(feed)


def tied_model():
    table, hidden, bias = tf.Variable(TABLE), tf.Variable(normal(64, 64) / 8), normal(64)

    def language_model(ids):
        return {"logits": tf.nn.relu(tf.gather(table, ids) @ hidden + bias) @ tf.transpose(table) * 0.5}

    return language_model, save_tf2(language_model, [tf.TensorSpec([None, None], tf.int32)], table=table, hidden=hidden)


def test_tied_weights_are_stored_once_in_every_format():
    language_model, source = tied_model()
    manifest = coldchain.freeze(source, "bundle", coldchain.Recipe(targets=TARGETS)).manifest
    assert (manifest.format_version, list(manifest.variants)) == (1, ["graphdef", *TARGETS])
    for name, variant in manifest.variants.items():
        assert TABLE.nbytes < variant.size_bytes < 1.1 * TABLE.nbytes
        assert answers("bundle", name, ids=IDS)["logits"] == pytest.approx(language_model(IDS)["logits"], abs=1e-4)


def test_tied_weights_are_quantized_in_each_layer_and_stay_tied_in_floats():
    np.savez("samples.npz", ids=np.random.default_rng(0).integers(5000, size=(32, 3), dtype=np.int32))
    shares = {"onnx": 1, "onnx-float16": 0.5, "onnx-int8-weights": 0.5, "onnx-int8-dynamic": 0.5}
    recipe = coldchain.Recipe(
        targets=["onnx"],
        precisions=["float16", "int8-weights", "int8-dynamic"],
        samples="samples.npz",
        accuracy_budget=0.3,
    )
    variants = coldchain.freeze(tied_model()[1], "bundle", recipe).manifest.variants
    assert {name: variants[name].size_bytes / TABLE.nbytes for name in shares} == pytest.approx(shares, abs=0.1)


def test_a_converter_writes_the_same_ops_without_the_weights_as_with_them(monkeypatch):
    from ai_edge_litert.interpreter import Interpreter
    from onnx import load

    def layers(x):
        x = tf.nn.relu(tf.nn.conv2d(x, normal(3, 3, 16, 128) / 9, 1, "SAME") + normal(128))
        x = tf.nn.depthwise_conv2d(x, normal(3, 3, 128, 1), [1] * 4, "SAME")
        x = tf.nn.conv2d_transpose(tf.tanh(x), normal(2, 2, 32, 128) / 9, (1, 8, 8, 32), 2)
        x = tf.nn.relu(tf.reshape(x, (2, -1, 32)) @ normal(32, 48) + normal(48))
        x = tf.nn.relu(tf.nn.relu(x @ normal(48, 48, seed=1) / 7)[0] @ normal(48, 48) / 7)
        return {"y": tf.nn.relu6(tf.nn.bias_add(x @ normal(48, 40), np.zeros(40, "float32")))}

    def ops(folder):
        coldchain.freeze(source, folder, coldchain.Recipe(targets=TARGETS[:3]))
        in_litert = Interpreter(f"{folder}/litert/model.tflite")._get_ops_details()
        return (
            sorted(node.op_type for node in load(f"{folder}/onnx/model.onnx").graph.node),
            sorted(op["op_name"] for op in in_litert if op["op_name"] != "RELU"),  # which XNNPACK joins as it loads
            Path(folder, "openvino/model.xml").read_bytes().count(b"<layer "),
        )

    source = save_tf2(layers, [tf.TensorSpec([1, 4, 4, 16])])
    apart = ops("apart")
    monkeypatch.setattr("coldchain.compiler.graph.weights.MOST_INLINE_BYTES", 1 << 30)
    assert apart == ops("whole")


def test_weights_in_loops_and_branches_reach_their_places():
    def step(turn, h):
        h = tf.cond(turn % 2 == 0, lambda: h @ normal(64, 64) / 8, lambda: h @ normal(64, 64, seed=1) / 8)
        return turn + 1, tf.tanh(tf.nn.relu(h @ normal(64, 64, seed=2) / 8) + tf.gather(TABLE, turn))

    def model(x):
        return {"y": tf.while_loop(lambda turn, _: turn < tf.shape(x)[0] + 2, step, (0, x))[1]}

    coldchain.freeze(save_tf2(model, [tf.TensorSpec([None, 64])]), "bundle", coldchain.Recipe(targets=TARGETS[:3]))
    for name in TARGETS[:3]:
        assert answers("bundle", name, x=normal(3, 64))["y"] == pytest.approx(model(normal(3, 64))["y"], abs=1e-5)


def test_a_heavy_graph_that_tensorflow_rewrites_wrongly_is_still_caught(monkeypatch):
    def model(x):
        hidden = tf.nn.bias_add(x @ normal(600, 600), normal(600))
        return {"y": tf.maximum(hidden, hidden * 2)}  # TensorFlow takes this for a leaky ReLU

    monkeypatch.setattr("coldchain.compiler.targets.graphdef.fence_wrong_fusions", lambda graph: False)
    bundle = coldchain.freeze(save_tf2(model, [tf.TensorSpec([None, 600])]), "bundle")
    assert "keeps every op apart" in bundle.manifest.warnings[0]
    assert answers("bundle", "graphdef", x=normal(2, 600))["y"] == pytest.approx(model(normal(2, 600))["y"], abs=1e-3)

    again = coldchain.freeze("bundle/graphdef/model.pb", "again")
    assert again.checks.verdict == "pass"


def recommender():
    import keras

    ids = keras.Input((3,), dtype="int32", name="ids")
    rows = keras.layers.Flatten()(keras.layers.Embedding(5000, 64, weights=[TABLE])(ids))
    return keras.Model(ids, keras.layers.Dense(2, name="score")(keras.layers.Dense(16, activation="tanh")(rows)))


@pytest.fixture
def low_ceiling(monkeypatch):
    monkeypatch.setattr("coldchain.compiler.graph.graphdef.LARGEST_FILE_BYTES", TABLE.nbytes // 2)


@pytest.mark.usefixtures("low_ceiling", "in_process")
def test_a_bundle_without_graphdef_is_published_loaded_replayed_and_deployed(s3_services, monkeypatch, caplog):
    monkeypatch.setattr("coldchain_registry.store.progress.STEP_BYTES", 1_000_000)
    caplog.set_level("INFO", "coldchain_registry")
    model = recommender()
    expected = pytest.approx(model(IDS).numpy(), abs=1e-5)
    export = coldchain.export(source := register(s3_services, model), coldchain.Recipe(targets=["auto"]))
    manifest = coldchain.pull(export.uri, "bundle").manifest
    assert (manifest.format_version, list(manifest.variants)) == (2, ["savedmodel", "onnx", "openvino"])
    assert list(manifest.skipped) == ["graphdef", "litert", "tfjs"]
    assert all("holds at most 2 GiB" in reason for reason in manifest.skipped.values())
    for name, variant in manifest.variants.items():
        assert variant.size_bytes > TABLE.nbytes > 10 * Path("bundle", variant.file).stat().st_size
        assert coldchain.load(export.uri, name)(IDS)["score"] == expected
    assert {"Uploading model.onnx.data", "Downloading model.bin"} <= {text.split(":")[0] for text in caplog.messages}

    for config in (None, {"variant": "fastest"}):
        assert mlflow.pyfunc.load_model("bundle", model_config=config).predict({"ids": IDS})["score"] == expected
    assert coldchain.compare(source, "bundle").verdict == "pass"
    assert coldchain.freeze("bundle", "again").manifest.exact == "savedmodel"
    coldchain.promote(export.name, export.version, "production")
    served = tf.saved_model.load(coldchain.deploy(export.uri, "serving", "tfserving").location)
    assert served.signatures["serving_default"](ids=IDS)["score"].numpy() == expected
    triton = Path(coldchain.deploy(export.uri, "triton", "triton").location)
    assert sorted(file.name for file in triton.iterdir()) == ["model.onnx", "model.onnx.data"]
    audit = coldchain.audit(replay=True)
    assert (audit.replayed, audit.findings) == (3, [])

    (triton / "model.onnx.data").write_bytes(b"other weights")
    assert "model.onnx.data was changed" in coldchain.audit().findings[0].detail


@pytest.mark.usefixtures("low_ceiling")
@pytest.mark.parametrize("target", ["graphdef", "litert"])
def test_a_format_that_cannot_hold_it_is_refused_if_it_is_named(target):
    recommender().save("model.keras")
    with pytest.raises(Refused, match=f"to {target}: its weights take .* holds at most 2 GiB"):
        coldchain.freeze("model.keras", "bundle", coldchain.Recipe(targets=[target]))
    assert not Path("bundle").exists()


@pytest.mark.usefixtures("low_ceiling")
def test_two_savedmodels_with_variables_do_not_share_them():
    def in_a_loop(ids):
        return {"y": tf.map_fn(lambda row: tf.gather(table, row), ids, fn_output_signature=tf.float32)}

    for seed in (0, 1):
        table = tf.Variable(normal(5000, 64, seed=seed))
        coldchain.freeze(save_tf2(in_a_loop, [tf.TensorSpec([None, 3], tf.int32)], table=table), f"bundle{seed}")
    for seed, loaded in enumerate([tf.saved_model.load(f"bundle{seed}/savedmodel") for seed in (0, 1)]):
        np.testing.assert_array_equal(
            loaded.signatures["serving_default"](ids=IDS)["y"], normal(5000, 64, seed=seed)[IDS]
        )
