"""With --split, what a target cannot run stays in TensorFlow, in front of the target's file."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import mlflow
import numpy as np
import pytest
import tensorflow as tf

import coldchain
from coldchain.compiler.probe_file import read_probes
from coldchain.compiler.stages.replay import replay
from coldchain.config.job import Machine
from coldchain.config.targets import TARGETS
from coldchain.runtimes.graphdef import open_graphdef
from coldchain.runtimes.onnx import open_onnx
from coldchain.workflows.mlflow_model import write_mlflow_model
from tests.models import normal
from tests.saving import save_tf2

pytestmark = pytest.mark.usefixtures("worker")

SPECS = [tf.TensorSpec([None], tf.string, "city"), tf.TensorSpec([None, 2], name="size")]
FEED = {"city": np.array([f"city {number}".encode() for number in range(16)], object), "size": normal(16, 2)}


def model(city, size):
    with tf.name_scope("hashing"):
        ids = tf.strings.to_hash_bucket_fast(tf.strings.lower(city), 50)
    return {"score": tf.concat([tf.gather(normal(50, 6), ids), size], 1) @ normal(8, 3)}


EXPECTED = pytest.approx(model(**FEED)["score"].numpy(), abs=1e-5)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return save_tf2(model, SPECS, str(tmp_path_factory.mktemp("split") / "model"))


@pytest.fixture(scope="module")
def bundle(source, worker):
    folder = Path(source).parent
    np.savez(folder / "samples.npz", **FEED | {"city": FEED["city"].astype("S")})
    options = {"precisions": ["float16"], "samples": folder / "samples.npz", "split": True}
    return coldchain.freeze(source, folder / "bundle", coldchain.Recipe(targets=["onnx", "litert"], **options))


def test_the_front_is_the_smallest_and_the_pair_runs_without_coldchain(bundle):
    assert list(bundle.contract.inputs) == ["city", "size"]
    front = json.loads((bundle.folder / "onnx/front.json").read_bytes())
    assert {name: spec["dtype"] for name, spec in front["outputs"].items()} == {"hashing": "int64", "size": "float32"}
    rest = {"inputs": front["outputs"], "outputs": bundle.contract.model_dump()["outputs"]}
    with (
        open_graphdef(bundle.folder / "onnx/front.pb", front, {}) as prepare,
        open_onnx(bundle.folder / "onnx/model.onnx", rest, {}) as run,
    ):
        assert run(prepare(FEED))["score"] == EXPECTED
    report = (bundle.folder / "report.html").read_text()
    assert "front.pb needs TensorFlow" in report and "StringToHashBucketFast" in report


def test_the_probes_hold_what_the_front_hands_on(bundle):
    probes = list(read_probes(bundle.folder / "probes.npz", bundle.contract))
    assert probes
    for probe in probes:
        ids = tf.strings.to_hash_bucket_fast(tf.strings.lower(probe.inputs["city"]), 50)
        assert probe.between["litert/hashing"].tolist() == ids.numpy().tolist()


@pytest.mark.parametrize("name", ["onnx", "litert", "litert-float16"])
def test_the_pair_is_timed_loaded_served_and_replayed(bundle, name):
    assert bundle.manifest.variants[name].timing
    write_mlflow_model(shutil.copytree(bundle.folder, Path("served")), bundle.manifest)
    served = mlflow.pyfunc.load_model("served", model_config={"variant": name})
    expected = pytest.approx(EXPECTED.expected, abs=1e-2) if "float16" in name else EXPECTED
    assert served.predict(FEED | {"city": FEED["city"].astype(str)})["score"] == expected
    assert coldchain.load(bundle.folder, name, allow_unsigned=True)(FEED)["score"] == expected
    assert replay(bundle.folder, name, Machine()) == []


def test_load_passes_over_a_split_variant_without_tensorflow(bundle, monkeypatch):
    monkeypatch.setitem(TARGETS, "graphdef", replace(TARGETS["graphdef"], runtime_packages=["no-such-runtime"]))
    with pytest.raises(coldchain.UsageError, match="no-such-runtime"):
        coldchain.load(bundle.folder, allow_unsigned=True)


def test_a_refusal_offers_to_split(source):
    with pytest.raises(coldchain.Refused, match="With --split"):
        coldchain.freeze(source, "bundle", coldchain.Recipe(targets=["litert"]))


def test_what_follows_a_layer_is_not_split_off():
    source = save_tf2(lambda x: {"y": tf.linalg.det(x @ normal(2, 2))}, [tf.TensorSpec([None, 2, 2])])
    with pytest.raises(coldchain.Refused, match="--split cannot help, since some of those ops come after a layer"):
        coldchain.freeze(source, "bundle", coldchain.Recipe(targets=["litert"], split=True))


def test_what_reads_a_constant_beyond_32_bits_stays_in_front_of_tfjs():
    def masked(ids):
        dropped = tf.equal(tf.where(ids > 0, ids, 2**63 - 1), 2**63 - 1)
        return {"score": tf.cast(dropped, tf.float32) @ normal(2, 3)}

    ids, source = np.int64([[0, 4], [7, 0]]), save_tf2(masked, [tf.TensorSpec([None, 2], tf.int64, "ids")], "masked")
    assert (
        coldchain.freeze(source, "frozen", coldchain.Recipe(targets=["tfjs"], split=True))
        .manifest.variants["tfjs"]
        .front
    )
    with coldchain.load("frozen", "tfjs", allow_unsigned=True) as run:
        assert run(ids)["score"] == pytest.approx(normal(2, 3), abs=1e-6)
