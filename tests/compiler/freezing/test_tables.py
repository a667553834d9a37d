from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import coldchain
from tests.models import ops_in
from tests.saving import assert_computes, freeze, save_checkpoint, save_tf1, save_tf2, tf1_session, v1

WORDS = ["frost", "ice", "névé", "rime"]
TEXT = np.array([[b"ice", b"sun"], ["névé".encode(), b""]], dtype=object)
IDS = [[1, -1], [2, -1]]
SPEC = tf.TensorSpec([None, None], tf.string, name="text")


def vocabulary(path="words.txt"):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text("\n".join(WORDS), encoding="utf-8")
    return str(Path(path).resolve())


def static_table():
    return tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(WORDS, np.arange(4)), -1)


def asset_table(path="words.txt"):
    return tf.lookup.StaticHashTable(tf.lookup.TextFileInitializer(vocabulary(path), tf.string, -2, tf.int64, -1), -1)


def filled(table):
    table.insert(tf.constant([*WORDS, "gone"]), np.arange(5))
    table.remove(tf.constant(["gone"]))
    return table


TABLES = {
    "static": static_table,
    "asset": asset_table,
    "mutable": lambda: filled(tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, -1)),
    "dense": lambda: filled(tf.lookup.experimental.DenseHashTable(tf.string, tf.int64, -1, "<empty>", "<deleted>", 16)),
}


@pytest.mark.parametrize("kind", TABLES)
def test_tf2_tables(kind):
    table = TABLES[kind]()
    freeze(save_tf2(lambda text: {"ids": table.lookup(text), "size": table.size()}, [SPEC], table=table))
    assert_computes({"text": TEXT}, {"ids": IDS, "size": 4})


@pytest.mark.parametrize("form", ["saved model", "checkpoint", "graph"])
@pytest.mark.parametrize("make", [static_table, lambda: asset_table("ckpt/words.txt")])
def test_tf1_tables(form, make):
    Path("ckpt").mkdir()
    with tf1_session() as session:
        text = v1.placeholder(tf.string, [None, None], name="text")
        ids = tf.identity(make().lookup(text), name="ids")
        v1.Variable(0.0)
        if form == "graph":
            source = tf.io.write_graph(session.graph_def, "ckpt", "model.pb", as_text=False)
        else:
            source = (
                save_checkpoint(session) if form == "checkpoint" else save_tf1(session, {"text": text}, {"ids": ids})
            )
    freeze(source, outputs=["ids"])
    assert_computes({"text": TEXT}, {"ids": IDS})


@pytest.mark.parametrize("form", ["tf1", "tf2"])
def test_a_lookup_inside_a_loop(form):
    def rows(table, text):
        return {"ids": tf.map_fn(table.lookup, text, fn_output_signature=tf.int64)}

    if form == "tf2":
        table = static_table()
        source = save_tf2(lambda text: rows(table, text), [SPEC], table=table)
    else:
        with tf1_session() as session:
            text = v1.placeholder(tf.string, [None, None])
            source = save_tf1(session, {"text": text}, rows(static_table(), text))
    freeze(source)
    assert_computes({"text": TEXT}, {"ids": IDS})


def test_integer_keys_with_vector_values_and_an_empty_table():
    table = tf.lookup.experimental.MutableHashTable(tf.int64, tf.float32, [0.0, -1.0])
    empty = tf.lookup.experimental.MutableHashTable(tf.int64, tf.string, "none")
    table.insert(np.array([-7, 2**62, 0]), [[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]])
    spec = tf.TensorSpec([None], tf.int64, name="key")
    freeze(save_tf2(lambda key: {"v": table.lookup(key), "s": empty.lookup(key)}, [spec], table=table, empty=empty))
    assert_computes({"key": [2**62, 7, -7]}, {"v": [[3.0, 4.0], [0.0, -1.0], [1.0, 2.0]], "s": [b"none"] * 3})


@pytest.mark.parametrize("stride", [1, 20_001, 4096])
def test_a_large_table_is_exact_and_compares_few_candidates(stride):
    from tests.models import read_frozen

    keys = np.arange(20_000) * stride
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, np.arange(20_000)), -1)
    freeze(save_tf2(lambda key: {"id": table.lookup(key)}, [tf.TensorSpec([None], tf.int64, name="key")], table=table))
    assert_computes({"key": [*keys, -5]}, {"id": [*range(20_000), -1]})
    sizes = {node.value.size for node in read_frozen(Path("bundle")).nodes() if node.value is not None}
    assert all(size <= 4 or size >= 20_000 for size in sizes)  # a window of candidates, or a whole column


@pytest.mark.parametrize("library", [keras, tf_keras])
def test_keras_text_layers(library):
    text = library.Input((1,), dtype="string", name="text")
    ids = library.layers.TextVectorization(vocabulary=WORDS, output_sequence_length=3, name="ids")(text)
    whole = library.layers.StringLookup(vocabulary=WORDS, num_oov_indices=2)(text)
    back = library.layers.StringLookup(vocabulary=WORDS, num_oov_indices=2, invert=True, name="word")(whole)
    library.Model(text, [ids, back]).save("model.keras")
    freeze("model.keras")
    feed = {"text": np.array([[b"Rime, sun ice"], [b"frost"]], dtype=object)}
    assert_computes(feed, {"ids": [[5, 1, 3], [2, 0, 0]], "word": [[b"[UNK]"], [b"frost"]]})


def test_an_asset_read_on_every_call_is_inlined():
    asset = tf.saved_model.Asset(vocabulary())

    def model(ids):
        return {"words": tf.gather(tf.strings.split(tf.io.read_file(asset), "\n"), ids)}

    freeze(save_tf2(model, [tf.TensorSpec([None], tf.int32, name="ids")], asset=asset))
    assert_computes({"ids": [3, 0]}, {"words": [b"rime", b"frost"]})


def test_a_table_that_the_call_fills_is_state():
    table = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, 0)

    def model(text):
        seen = table.lookup(text)
        table.insert(text, seen + 1)
        return {"seen": seen}

    with pytest.raises(coldchain.Refused, match=r"(?s)keeps state.*LookupTableInsert"):
        freeze(save_tf2(model, [SPEC], table=table))


def test_a_table_that_the_call_fills_but_never_reads_goes():
    log = tf.lookup.experimental.MutableHashTable(tf.string, tf.int32, 0)

    def model(text):
        log.insert(text, tf.strings.length(text))
        return {"length": tf.strings.length(text)}

    freeze(save_tf2(model, [SPEC], log=log))
    assert "LookupTableInsertV2" not in ops_in("bundle")
    assert_computes({"text": TEXT}, {"length": [[3, 3], [6, 0]]})
