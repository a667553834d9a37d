import io
import pickle
import tarfile
import zipfile
from pathlib import Path

import h5py
import keras
import pytest
import tensorflow as tf
import tf_keras

import coldchain
from tests.models import normal, tiny_keras
from tests.saving import assert_computes, freeze, save_checkpoint, save_tf1, save_tf2, tf1_session, v1

SPEC = tf.TensorSpec([None], name="x")
LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n"


def refused(source, pattern, **recipe):
    with pytest.raises(coldchain.Refused, match=f"(?s){pattern}"):
        freeze(source, **recipe)
    assert not Path("bundle").exists()


def saved_module():
    w = tf.Variable(normal(300))
    return save_tf2(lambda x: {"y": x[:, None] * w}, [SPEC], w=w)


def test_weights_alone():
    tiny_keras().save_weights("m.weights.h5")
    refused("m.weights.h5", r"only weights.*model\.save\(\)")
    refused(tf.train.Checkpoint(w=tf.Variable(1.0)).save("tf2/ckpt"), "only weights")
    with tf1_session() as session:
        tf.multiply(v1.placeholder(tf.float32, [None]), v1.Variable(2.0, name="gain"), name="y")
        refused_later = tf.io.write_graph(session.graph_def, ".", "graph.pbtxt")
    refused(refused_later, "no saved contents.*gain.*checkpoint")


@pytest.mark.parametrize("damage", ["truncated", "LFS"])
@pytest.mark.parametrize(
    "file", ["m.keras", "m.h5", "model/saved_model.pb", "model/variables/variables.data-00000-of-00001"]
)
def test_damaged_files(file, damage):
    source = saved_module() if "/" in file else file
    if "/" not in file:
        tiny_keras().save(file)
    content = Path(file).read_bytes()
    Path(file).write_bytes(LFS if damage == "LFS" else content[: len(content) // 2])
    refused(source, "git lfs pull" if damage == "LFS" else "truncated")


def keras_with(member, content, compression=zipfile.ZIP_DEFLATED):
    if not Path("sound.keras").exists():
        tiny_keras().save("sound.keras")
    with zipfile.ZipFile("sound.keras") as sound, zipfile.ZipFile("m.keras", "w", compression, compresslevel=1) as new:
        for name, data in ({name: sound.read(name) for name in sound.namelist()} | {member: content}).items():
            new.writestr(name, data)
    return "m.keras"


@pytest.mark.parametrize("trusted", [False, True])
def test_a_keras_file_with_json_of_the_wrong_shape(trusted):
    for member in ("config.json", "metadata.json"):
        for content in ("[]", "null", '"text"', "7", "{", "[" * 100_000):
            refused(keras_with(member, content), f"damaged .its {member} is n", trust_source=trusted)
    for content in ("{}", '{"keras_version": 3}'):
        refused(keras_with("metadata.json", content), "which Keras saved it", trust_source=trusted)
    for content in (
        "{}",
        '{"class_name": [], "config": {}}',
        '{"class_name": "Functional", "config": []}',
        '{"class_name": "Sequential", "config": {"layers": [{"class_name": "function", "module": "m"}]}}',
        '{"class_name": "Net", "module": "m", "registered_name": [], "config": {}}',
        '{"class_name": "ReLU", "module": "keras.layers", "config": {}}',
        '{"class_name": "Functional", "config": {"layers": ' + "[" * 700 + "]" * 700 + "}}",
    ):
        refused(
            keras_with("config.json", content),
            "describe a model|cannot load|not know|not a model",
            trust_source=trusted,
        )


def test_an_h5_file_with_a_configuration_of_the_wrong_shape():
    for config in ("[]", 7):
        with h5py.File("m.h5", "w") as file:
            file.attrs["model_config"] = config
        refused("m.h5", "damaged.*model_config is not")


def test_a_keras_file_that_unpacks_to_far_more_than_its_size():
    for member in ("config.json", "metadata.json"):
        refused(keras_with(member, b" " * (65 << 20)), f"{member} has 65 MiB.*limit of 64 MiB")
    refused(keras_with("config.json", b"[" + b"[]," * 2_000_000 + b"0]"), "2,000,000 lists and objects")
    refused(keras_with("assets/filler", bytes(65 << 20)), "assets/filler.*20 times its size")
    refused(keras_with("assets/filler", b"", zipfile.ZIP_BZIP2), "compressed in a way")


def test_files_that_are_no_model():
    Path("notes.txt").write_text("A model is coming.")
    refused("notes.txt", "not a TensorFlow or Keras model")
    with pytest.raises(coldchain.UsageError, match="no file, folder or checkpoint"):
        freeze("absent.keras")


def test_a_python_callback():
    with tf1_session() as session:
        x = v1.placeholder(tf.float32, [None], name="x")
        tf.multiply(v1.py_func(abs, [x], tf.float32, name="callback"), v1.Variable(2.0), name="y")
        source = save_checkpoint(session)
    refused(source, "callback calls back into Python")
    freeze(source, inputs=["x=callback:0"], outputs=["y:0"])
    assert_computes({"x": [1, 2]}, {"y": [2.0, 4.0]})


def test_an_unknown_op_matters_only_where_it_is_needed():
    with tf1_session() as session:
        tf.sin(tf.exp(tf.abs(v1.placeholder(tf.float32, [None], name="x"), name="before"), name="odd"), name="y")
        graph_def = session.graph_def
    graph_def.node[2].op = "HorovodAllreduce"
    Path("m.pb").write_bytes(graph_def.SerializeToString())
    refused("m.pb", r"HorovodAllreduce \(at odd\)", outputs=["y:0"])
    freeze("m.pb", outputs=["before:0"])
    assert_computes({"x": [-1]}, {"before": [1.0]})
    freeze("m.pb", inputs=["odd:0"], outputs=["y:0"])
    assert_computes({"odd": [0]}, {"y": [0.0]})


@pytest.mark.parametrize("name", ["m.keras", "m.h5"])
@pytest.mark.parametrize("library", [keras, tf_keras])
def test_a_lambda_needs_trust(library, name):
    x = library.Input((2,), name="x")
    library.Model(x, library.layers.Lambda(lambda value: value * 3, output_shape=(2,), name="y")(x)).save(name)
    refused(name, "Lambda.*--trust-source")
    freeze(name, trust_source=True)
    assert_computes({"x": [[1, 2]]}, {"y": [[3.0, 6.0]]})


class LeavesAMark:
    def __reduce__(self):
        return open, ("mark", "w")


def test_a_pickle_is_not_opened_without_trust():
    Path("logged/data").mkdir(parents=True)
    Path("logged/MLmodel").write_text("flavors: {tensorflow: {}}")
    Path("logged/data/global_custom_objects.cloudpickle").write_bytes(pickle.dumps({"thing": LeavesAMark()}))
    tiny_keras().save("logged/data/model.keras")
    freeze("logged")
    assert not Path("mark").exists()
    freeze("logged", trust_source=True)
    assert Path("mark").exists()


def test_a_graph_that_writes_a_file_is_not_run():
    def model(x):
        tf.cond(tf.size(x) > 0, lambda: tf.io.write_file("mark", "here"), tf.no_op)
        return {"y": -x}

    refused(save_tf2(tf.autograph.experimental.do_not_convert(model), [SPEC]), "WriteFile.*--trust-source")
    assert not Path("mark").exists()


@pytest.mark.parametrize("form", ["tf1", "tf2"])
def test_a_loader_that_writes_a_file_is_not_run(form):
    class Noisy(tf.saved_model.experimental.TrackableResource):
        def _create_resource(self):
            return tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=[])

        def _initialize(self):
            tf.io.write_file("mark", "here")

    if form == "tf2":
        source = save_tf2(lambda x: {"y": -x}, [SPEC], noisy=Noisy())
    else:
        with tf1_session() as session:
            x = v1.placeholder(tf.float32, [None])
            v1.add_to_collection(v1.GraphKeys.TABLE_INITIALIZERS, tf.io.write_file("mark", "here"))
            source = save_tf1(session, {"x": x}, {"y": -x})
    refused(source, "WriteFile.*--trust-source")
    assert not Path("mark").exists()


def test_a_file_outside_the_assets_needs_trust():
    Path("gain.txt").write_text("3")
    path = str(Path("gain.txt").resolve())
    source = save_tf2(lambda x: {"y": x * tf.strings.to_number(tf.io.read_file(path))}, [SPEC])
    refused(source, r"reads .*gain\.txt.*--trust-source")
    freeze(source, trust_source=True)
    assert_computes({"x": [2]}, {"y": [6.0]})


def archive_of(*members):
    with tarfile.open("m.tar.gz", "w:gz") as archive:
        for name, kind in members:
            member = tarfile.TarInfo(name)
            member.type, member.linkname, member.size = kind, "..", 4 if kind == tarfile.REGTYPE else 0
            archive.addfile(member, io.BytesIO(b"data"))
    return "m.tar.gz"


def test_an_archive_stays_inside_its_folder_and_its_limit(monkeypatch):
    refused(archive_of(("../escaped", tarfile.REGTYPE)), "outside its folder")
    refused(archive_of(("link", tarfile.SYMTYPE)), "is a link")
    monkeypatch.setattr("coldchain.compiler.sources.archive.MAX_UNPACKED_BYTES", 6)
    refused(archive_of(("a", tarfile.REGTYPE), ("b", tarfile.REGTYPE)), "more than the limit")
