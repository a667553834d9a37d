"""What is deployed for TensorFlow Serving, read with TensorFlow's loader and the server's own protobuf definitions."""

import json
from pathlib import Path

import mlflow
import numpy as np
import pytest
import tensorflow as tf
from mlflow.pyfunc import scoring_server
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

import coldchain
from coldchain.compiler.graph.tf_private import SavedModel
from coldchain.compiler.probe_file import Probe, write_probes
from coldchain.compiler.targets.savedmodel import read_graph
from coldchain.runtimes.arrays import numpy_dtype
from coldchain_registry.bundle import Contract, Domain, InputLimits, TensorSpec, Variant
from coldchain_registry.deploy import tfserving
from coldchain_registry.deploy.warmup import warmup_requests
from tests.models import read_graph_def, register
from tests.tabular import TABLE, scores_of, tabular, tensors


def requests_in(file):
    return [PredictionLog.FromString(item.numpy()).predict_log.request for item in tf.data.TFRecordDataset(str(file))]


@pytest.mark.usefixtures("in_process")
def test_a_tabular_export_answers_in_tensorflows_loader_from_a_dataframe_and_to_a_csv_request(services):
    model = tabular()
    expected = pytest.approx(scores_of(model), abs=1e-5)
    export = coldchain.export(register(services, model), coldchain.Recipe(targets=["savedmodel"]))
    folder = Path(coldchain.deploy(export.uri, "serving", "tfserving").location)
    serve = (loaded := tf.saved_model.load(folder)).signatures["serving_default"]
    assert serve(**tensors())["scores"].numpy() == expected and not loaded.variables
    requests = requests_in(folder / "assets.extra/tf_serving_warmup_requests")
    assert {(item.model_spec.name, item.model_spec.signature_name) for item in requests} == {
        ("tiny-frozen", "serving_default")
    }
    for request in requests:
        assert serve(**{name: tf.make_ndarray(value) for name, value in request.inputs.items()})["scores"].shape[1] == 2
    assert coldchain.audit().ok

    assert coldchain.load(export.uri, "savedmodel")(TABLE)["scores"] == expected
    coldchain.pull(export.uri, "bundle")
    served = mlflow.pyfunc.load_model("bundle", model_config={"variant": "savedmodel"})
    answer = scoring_server.invocations(TABLE.to_csv(), "text/csv", served, served.metadata.get_input_schema())
    assert np.array(json.loads(answer.response)["predictions"]["scores"]) == expected
    assert served.predict(TABLE)["scores"] == expected

    changed = SavedModel.FromString((file := Path("bundle/savedmodel/saved_model.pb")).read_bytes())
    assert read_graph(file, "savedmodel", Contract.read(Path("bundle"))).message == read_graph_def("bundle")
    changed.meta_graphs[0].signature_def["__saved_model_init_op"].method_name = "would run on loading"
    file.write_bytes(changed.SerializeToString())
    checks = coldchain.compare("models:/tiny/1", "bundle")
    assert {name: check.verdict for name, check in checks.variants.items()} == {
        "graphdef": "pass",
        "savedmodel": "fail",
    }


def test_every_type_reaches_the_server_as_it_was():
    values = {name: np.arange(6).reshape(2, 3).astype(numpy_dtype(name)) for name in tfserving._DATA_TYPES}
    values |= {"string": np.array([b"", b"\xff\0", b"a" * 300], object), "float64": np.array(1 / 3)}
    specs = {name: TensorSpec(tensor="", dtype=name, shape=None) for name in values}
    contract, variant = Contract(inputs=specs, outputs={}), Variant(target="savedmodel", file="", size_bytes=0)
    write_probes(Path("probes.npz"), [Probe("synthetic", values)])
    content = tfserving.warmup_file("é", contract, warmup_requests(Path("probes.npz"), contract, variant))
    Path("warmup").write_bytes(content)
    (request,) = requests_in("warmup")
    assert request.model_spec.name == "é"
    for name, value in values.items():
        found = tf.make_ndarray(request.inputs[name])
        assert (found.dtype, found.tolist()) == (value.dtype, value.tolist())


def test_no_request_is_one_that_the_variant_may_fail_on():
    feeds = [[[9]], [], [[1, 1]], [[1]], [[2]], [[1], [2]]]
    write_probes(Path("probes.npz"), [Probe("synthetic", {"x": np.array(feed)}) for feed in feeds])
    contract = Contract(inputs={"x": TensorSpec(tensor="", dtype="int64", shape=None)}, outputs={})
    domain = Domain(inputs={"x": InputLimits(highest=5)})
    variant = Variant(target="onnx", file="", size_bytes=0, domain=domain, input_shapes={"x": (None, 1)})
    assert [item["x"].tolist() for item in warmup_requests(Path("probes.npz"), contract, variant)] == feeds[3::2]
