"""Tiny models, and ways to register and run them, for tests in every folder."""

import json
import socket
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path

import numpy as np


def tiny_keras(seed=0):
    """Dense, batch norm with statistics that matter, dropout and a named output."""
    import keras

    keras.utils.set_random_seed(seed)
    features = keras.Input((4,), name="features")
    hidden = keras.layers.BatchNormalization(momentum=0.0)(keras.layers.Dense(6)(features))
    hidden = keras.layers.Dropout(0.5)(keras.layers.ReLU()(hidden))
    model = keras.Model(features, keras.layers.Dense(3, name="scores")(hidden))
    model(normal(16, 4) * 2 + 1, training=True)
    return model


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype("float32")


@contextmanager
def mlflow_run(services):
    """An active MLflow run in the test's own database."""
    import mlflow

    with services.tracking.logging_to("training"), mlflow.start_run() as run:
        yield run


def register(services, model, name="tiny", metrics=None, **options):
    """Log a model with `mlflow.tensorflow.log_model`, and return its `models:/` URI."""
    import mlflow

    with mlflow_run(services):
        mlflow.log_metrics(metrics or {})
        logged = mlflow.tensorflow.log_model(
            model, name="model", registered_model_name=name, pip_requirements=["tensorflow"], **options
        )
    return f"models:/{name}/{logged.registered_model_version}"


def read_frozen(bundle):
    from coldchain.compiler.graph.graphdef import from_graph_def
    from coldchain_registry.bundle import Contract

    return from_graph_def(read_graph_def(bundle), Contract.read(Path(bundle)))


def read_graph_def(bundle):
    import tensorflow as tf

    return tf.compat.v1.GraphDef.FromString(Path(bundle, "graphdef/model.pb").read_bytes())


def ops_in(bundle):
    graph_def = read_graph_def(bundle)
    inner = [node for function in graph_def.library.function for node in function.node_def]
    return [node.op for node in [*graph_def.node, *inner]]


def run_bundle(bundle, feed):
    """Run a bundle's GraphDef as its contract promises, with no Coldchain code."""
    import tensorflow as tf

    contract = json.loads(Path(bundle, "signature.json").read_text())
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.import_graph_def(read_graph_def(bundle), name="")
        fetches = {name: spec["tensor"] for name, spec in contract["outputs"].items()}
        return session.run(fetches, {contract["inputs"][name]["tensor"]: value for name, value in feed.items()})


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


@contextmanager
def refusing_port():
    """A loopback port that is ours, and on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


@contextmanager
def installed(monkeypatch, **versions):
    """Other versions of some packages. None removes one."""
    real = metadata.version

    def version(name):
        if (found := versions.get(name.replace("-", "_"), "")) is None:
            raise metadata.PackageNotFoundError(name)
        return found or real(name)

    with monkeypatch.context() as patch:
        patch.setattr(metadata, "version", version)
        yield
