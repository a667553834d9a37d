"""Saving tiny TensorFlow models in each format, and freezing them as a user would."""

from contextlib import contextmanager
from pathlib import Path

import numpy as np
import tensorflow as tf

import coldchain
from tests.models import ops_in, run_bundle

v1 = tf.compat.v1
UNFROZEN = ("Variable", "VarHandle", "Resource", "Table", "Assign", "ReadFile", "PartitionedCall")


@contextmanager
def tf1_session(functional=False):
    """A session on a new graph, in which loops and branches take their TF1 form unless `functional`."""
    (v1.enable_control_flow_v2 if functional else v1.disable_control_flow_v2)()
    try:
        with tf.Graph().as_default(), v1.Session() as session:
            yield session
    finally:
        v1.enable_control_flow_v2()


def save_checkpoint(session, prefix="ckpt/model", **saver):
    session.run(v1.global_variables_initializer())
    return v1.train.Saver(**saver).save(session, prefix)


def save_tf1(session, inputs, outputs, folder="model", **options):
    session.run(v1.global_variables_initializer())
    builder = v1.saved_model.Builder(folder)
    signatures = {"serving_default": v1.saved_model.predict_signature_def(inputs, outputs)}
    options = {"assets_collection": v1.get_collection(v1.GraphKeys.ASSET_FILEPATHS), **options}
    builder.add_meta_graph_and_variables(session, ["serve"], signatures, main_op=v1.tables_initializer(), **options)
    builder.save()
    return folder


def save_tf2(function, specs, folder="model", **tracked):
    module = tf.Module()
    for name, value in tracked.items():
        setattr(module, name, value)
    tf.saved_model.save(module, folder, signatures=tf.function(function).get_concrete_function(*specs))
    return folder


def freeze(source, **recipe):
    bundle = coldchain.freeze(source, "bundle", coldchain.Recipe(**recipe))
    assert not [op for op in ops_in("bundle") if any(word in op for word in UNFROZEN)]
    assert str(Path.cwd()).encode() not in Path("bundle/graphdef/model.pb").read_bytes()
    return bundle


def assert_computes(feed, expected, tolerance=1e-5):
    found = run_bundle("bundle", feed)
    assert found.keys() == expected.keys()
    for name, value in expected.items():
        if np.asarray(value).dtype.kind == "f":
            np.testing.assert_allclose(found[name], value, atol=tolerance, rtol=tolerance, strict=False)
            assert np.shape(found[name]) == np.shape(value)
        else:
            assert np.asarray(found[name]).tolist() == np.asarray(value).tolist()
