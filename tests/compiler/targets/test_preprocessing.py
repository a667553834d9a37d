"""Keras's preprocessing layers in each target. The table in docs/targets.md is what these tests find."""

from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import coldchain
from coldchain.runtimes.arrays import as_array
from tests.compiler.targets.converting import TARGETS
from tests.models import normal
from tests.saving import save_tf2

pytestmark = pytest.mark.usefixtures("worker")

layers = keras.layers
IDS, FLOATS, IMAGES = np.int64([[3], [0], [2]]), normal(3, 2), np.abs(normal(2, 6, 6, 3))
WORDS, SENTENCES = np.array([["owl"], ["naïve"], ["yak"]]), np.array([["The owl saw\ta YAK!"], ["owl, owl"], [""]])
KNOWN = ["owl", "yak", "the owl"]
LAYERS = {
    "`Normalization`": (lambda: layers.Normalization(mean=1.0, variance=4.0), FLOATS),
    "`Discretization`": (lambda: layers.Discretization([-1.0, 0.0, 0.5]), FLOATS),
    "`CategoryEncoding`": (lambda: layers.CategoryEncoding(4, "multi_hot"), IDS),
    "`IntegerLookup`": (lambda: layers.IntegerLookup(vocabulary=[3, 70], num_oov_indices=2), IDS),
    "`Hashing` of integers": (lambda: layers.Hashing(7), IDS),
    "`HashedCrossing` of integers": (lambda: lambda x: layers.HashedCrossing(7)((x, x + 1)), IDS),
    "`StringLookup`": (lambda: layers.StringLookup(vocabulary=KNOWN), WORDS),
    "`StringLookup`, inverted": (lambda: layers.StringLookup(vocabulary=KNOWN, invert=True), IDS),
    "`StringLookup` with several unknown buckets": (
        lambda: layers.StringLookup(num_oov_indices=3, vocabulary=KNOWN),
        WORDS,
    ),
    "`Hashing` of text": (lambda: layers.Hashing(7), WORDS),
    "`TextVectorization`": (lambda: layers.TextVectorization(vocabulary=KNOWN, output_sequence_length=4), SENTENCES),
    "`TextVectorization` with n-grams and counts": (
        lambda: layers.TextVectorization(vocabulary=KNOWN, ngrams=2, output_mode="count"),
        SENTENCES,
    ),
    "`Rescaling`, `Resizing`, `CenterCrop`": (
        lambda: keras.Sequential([layers.Rescaling(0.5), layers.Resizing(9, 5), layers.CenterCrop(4, 4)]),
        IMAGES,
    ),
    "`RandomFlip`, `RandomRotation`": (
        lambda: keras.Sequential([layers.RandomFlip(), layers.RandomRotation(0.1)]),
        IMAGES,
    ),
    "`MelSpectrogram`": (lambda: layers.MelSpectrogram(32, 16, num_mel_bins=4, power_to_db=False), normal(2, 96)),
}


def documented():
    """For each layer, the targets that the docs say take it whole."""
    section = (Path(__file__).parents[3] / "docs/targets.md").read_text().split("## Keras preprocessing layers")[1]
    header, _, *rows = (
        [cell.strip() for cell in line.split("|")[1:-1]]
        for line in section.split("\n## ")[0].splitlines()
        if line.startswith("|")
    )
    assert header[1:] == [f"`{name}`" for name in TARGETS]
    return {layer: dict(zip(TARGETS, cells, strict=True)) for layer, *cells in rows}


def test_the_table_has_these_layers():
    assert list(documented()) == list(LAYERS)


@pytest.mark.slow
@pytest.mark.parametrize("name", LAYERS)
def test_the_table_is_true(name):
    make, samples = LAYERS[name]
    x = keras.Input(samples.shape[1:], dtype="string" if samples.dtype.kind == "U" else samples.dtype.name)
    keras.Model(x, make()(x)).save("model.keras")
    np.save("samples.npy", samples)
    recipe = coldchain.Recipe(targets=TARGETS, samples="samples.npy", split=True)
    variants = coldchain.freeze("model.keras", "frozen", recipe).manifest.variants
    assert {target: "split" if variants[target].front else "yes" for target in TARGETS} == documented()[name]


def test_openvino_finds_each_word_of_a_table_and_no_other():
    rng = np.random.default_rng(0)
    words = sorted({"".join(rng.choice(list("abé "), rng.integers(1, 9))) for _ in range(900)})
    known, table = words[::2], layers.StringLookup(vocabulary=words[::2])
    model = keras.Sequential([keras.Input((), dtype="string", name="word"), table])
    model.save("model.keras")
    coldchain.freeze("model.keras", "frozen", coldchain.Recipe(targets=["openvino"]))
    asked = as_array(np.array([*words, "", known[-1] + "a" * 50, max(known, key=len) + "a"]))
    with coldchain.load("frozen", "openvino", allow_unsigned=True) as run:
        (found,) = run(asked).values()
        assert found.tolist() == table(tf.constant(asked)).numpy().tolist()
        with pytest.raises(coldchain.UsageError, match="zero byte"):
            run(np.array([known[0].encode() + b"\0"], object))


def test_openvino_refuses_to_compare_two_texts_that_it_may_not_know():
    specs = [tf.TensorSpec([None], tf.string, name) for name in "ab"]
    with pytest.raises(coldchain.Refused, match="lacks ops that the model uses: Equal"):
        coldchain.freeze(
            save_tf2(lambda a, b: {"y": tf.equal(a, b)}, specs), "x", coldchain.Recipe(targets=["openvino"])
        )
