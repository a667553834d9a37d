import io
import shutil
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import h5py
import keras
import mlflow
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import coldchain
from tests.models import mlflow_run, normal, register
from tests.saving import assert_computes, freeze, save_checkpoint, save_tf1, save_tf2, tf1_session, v1

W, X = normal(3, 2), normal(4, 3, seed=1)
SPEC = tf.TensorSpec([None, 3], name="x")


def keras_model(library):
    x = library.Input((3,), name="x")
    model = library.Model(x, library.layers.Dense(2, use_bias=False, name="y")(x))
    model.set_weights([W])
    return model


def keras_file(library, name):
    keras_model(library).save(name)
    return name


def archive_that_looks_like_hdf5():
    """HDF5 lets a file start at any power of two from 512, and an archive's weights may start there by chance."""
    with zipfile.ZipFile(keras_file(keras, "saved.keras")) as saved, zipfile.ZipFile("m.keras", "w") as archive:
        for name in ("metadata.json", "config.json"):
            archive.writestr(name, saved.read(name))
        archive.writestr("padding", b" " * (8192 - archive.fp.tell() - len("padding" + "model.weights.h5") - 60))
        archive.writestr("model.weights.h5", saved.read("model.weights.h5"))
    assert h5py.is_hdf5("m.keras")
    return "m.keras"


def tf1(save):
    with tf1_session() as session:
        x = v1.placeholder(tf.float32, [None, 3], name="x")
        return save(session, x, tf.matmul(x, v1.Variable(W, name="w"), name="y"))


def tf2():
    w = tf.Variable(W)
    return save_tf2(lambda x: {"y": x @ w}, [SPEC], w=w)


def graph_file(name):
    with tf1_session() as session:
        tf.matmul(v1.placeholder(tf.float32, [None, 3], name="x"), W, name="y")
        return tf.io.write_graph(session.graph_def, ".", name, as_text=name.endswith("txt"))


def hub_module():
    """No saver, no tags, a signature called default, and a variable in parts that the checkpoint holds whole."""
    from tensorflow.core.protobuf import saved_model_pb2

    with tf1_session() as session:
        x = v1.placeholder(tf.float32, [None, 3], name="x")
        w = v1.get_variable(
            "w", initializer=tf.constant_initializer(0), shape=W.shape, partitioner=v1.fixed_size_partitioner(2)
        )
        y = x @ tf.convert_to_tensor(w)
        graph = v1.MetaGraphDef(graph_def=session.graph_def)
        graph.signature_def["default"].CopyFrom(v1.saved_model.predict_signature_def({"x": x}, {"y": y}))
    Path("model/variables").mkdir(parents=True)
    with tf1_session() as session:
        v1.Variable(W, name="w")
        session.run(v1.global_variables_initializer())
        v1.train.Saver().save(session, "model/variables/variables", write_meta_graph=False, write_state=False)
    Path("model/saved_model.pb").write_bytes(saved_model_pb2.SavedModel(meta_graphs=[graph]).SerializeToString())
    Path("model/tfhub_module.pb").write_bytes(b"\x08\x03")
    return "model"


def checkpoint():
    return tf1(lambda session, *_: save_checkpoint(session))


def latest_of_two():
    def save(session, *_):
        session.run(v1.global_variables_initializer())
        saver, (w,) = v1.train.Saver(), v1.global_variables()
        for step, value in ((9, -W), (10, W)):
            session.run(w.assign(value))
            saver.save(session, str(Path("trained/model").resolve()), global_step=step)

    tf1(save)
    return Path("trained").rename("moved")


def earlier_bundle():
    return coldchain.freeze(tf2(), "earlier").folder


SOURCES = {
    "keras 3": (lambda: keras_file(keras, "m.keras"), "Keras 3 .keras"),
    "keras 3 h5": (lambda: keras_file(keras, "m.h5"), "Keras 3 .h5"),
    "keras 2": (lambda: keras_file(tf_keras, "m.keras"), "Keras 2 .keras"),
    "keras 2 h5": (lambda: keras_file(tf_keras, "m.h5"), "Keras 2 .h5"),
    "keras 2 saved": (lambda: keras_file(tf_keras, "m"), "Keras 2 SavedModel"),
    "misnamed": (lambda: Path(keras_file(keras, "m.keras")).rename("m.h5"), "Keras 3 .keras"),
    "weights at a power of two": (archive_that_looks_like_hdf5, "Keras 3 .keras"),
    "tf2": (tf2, "TF2 SavedModel"),
    "tf2 by file": (lambda: f"{tf2()}/saved_model.pb", "TF2 SavedModel"),
    "tf1": (lambda: tf1(lambda session, x, y: save_tf1(session, {"x": x}, {"y": y})), "TF1 SavedModel"),
    "prefix": (checkpoint, "TF1 checkpoint"),
    "meta": (lambda: f"{checkpoint()}.meta", "TF1 checkpoint"),
    "checkpoint folder": (latest_of_two, "TF1 checkpoint"),
    "hub": (hub_module, "TF1 Hub module"),
    "archive": (lambda: shutil.make_archive("hub", "gztar", hub_module()), "TF1 Hub module"),
    "archive of a folder": (lambda: shutil.make_archive("hub", "gztar", ".", tf2()), "TF2 SavedModel"),
    "pb": (lambda: graph_file("m.pb"), "GraphDef"),
    "pbtxt": (lambda: graph_file("m.pbtxt"), "GraphDef"),
    "bundle": (earlier_bundle, "Coldchain bundle"),
}


@pytest.mark.parametrize("kind", SOURCES)
def test_each_format(kind):
    make, name = SOURCES[kind]
    bundle = freeze(make())
    assert bundle.manifest.source.format == name
    assert bundle.contract.inputs["x"].shape == (None, 3)
    assert_computes({"x": X}, {"y": X @ W})


@pytest.mark.parametrize("kind", ["keras 2 h5", "tf1", "prefix", "hub", "archive", "pb"])
def test_each_format_inside_an_mlflow_model(kind):
    Path("logged/data").mkdir(parents=True)
    SOURCES[kind][0]()
    for path in Path().iterdir():
        if path.name != "logged" and not (kind == "archive" and path.is_dir()):
            path.rename(Path("logged/data", path.name))
    Path("logged/MLmodel").write_text("flavors: {tensorflow: {keras_version: 9, save_format: tf}}")
    assert freeze("logged").manifest.source.format == SOURCES[kind][1]
    assert_computes({"x": X}, {"y": X @ W})


def test_a_hub_url():
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:gz") as archive:
        archive.add(hub_module(), ".")

    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if self.path == "/net/1?tf-hub-format=compressed" else 404)
            self.end_headers()
            self.wfile.write(content.getvalue())

    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            freeze(f"http://127.0.0.1:{server.server_port}/net/1")
            with pytest.raises(coldchain.UsageError, match="404"):
                freeze(f"http://127.0.0.1:{server.server_port}/net/2")
        finally:
            server.shutdown()
    assert_computes({"x": X}, {"y": X @ W})


def test_a_tf2_hub_module_with_no_signature_takes_its_inference_trace():
    module = tf.Module()
    module.w = tf.Variable(W)
    module.__call__ = tf.function(lambda x, training=False: tf.nn.dropout(x, 0.5) if training else x @ module.w)
    for training in (True, False):
        module.__call__.get_concrete_function(SPEC, training)
    tf.saved_model.save(module, "model")
    freeze("model")
    assert_computes({"x": X}, {"output_0": X @ W})


CUSTOM = """
import keras

class Net(keras.Model):
    def __init__(self, **options):
        super().__init__(**options)
        self.dense = keras.layers.Dense(2, use_bias=False)

    def build(self, shape):
        self.dense.build(shape)

    def call(self, x):
        return {"y": self.dense(x)}

CUSTOM_OBJECTS = {"Net": Net}
"""


def test_a_subclassed_model_takes_its_inputs_from_samples_or_mlflow(services):
    from coldchain.compiler.user_code import user_object

    Path("net.py").write_text(CUSTOM)
    model = user_object(Path("net.py"), "Net")()
    model(X)
    model.set_weights([W])
    model.save("m.keras")
    np.savez("samples.npz", x=X.astype("float64"))
    with pytest.raises(coldchain.Refused, match=r"(?s)Net.*--custom-objects"):
        freeze("m.keras")
    with pytest.raises(coldchain.Refused, match=r"(?s)subclassed.*--samples"):
        freeze("m.keras", custom_objects="net.py")
    freeze("m.keras", custom_objects="net.py", samples="samples.npz")
    assert_computes({"x": X[:1]}, {"y": X[:1] @ W})

    with mlflow_run(services):
        signature = mlflow.models.infer_signature({"rows": X})
        mlflow.keras.log_model(
            model, name="m", registered_model_name="net", signature=signature, pip_requirements=["keras"]
        )
    freeze("models:/net/1", custom_objects="net.py")
    assert_computes({"rows": X}, {"y": X @ W})


def test_a_keras_2_model_logged_to_mlflow(services):
    freeze(register(services, keras_model(tf_keras)))
    assert_computes({"x": X}, {"y": X @ W})
