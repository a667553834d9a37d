"""Pretrained models from Hugging Face as SavedModels, each with real inputs: `python -m benchmarks.pretrained NAME`.

The photographs are those that scikit-image and scikit-learn ship, and the sentences are from Python's own manual.
"""

import importlib.util
import itertools
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np

from benchmarks.processes import CACHE
from coldchain.runtimes.arrays import Arrays

SAMPLES, UNSEEN, TOKENS = 192, 64, 64
PACKAGES = CACHE / "packages"
"""Later versions of transformers cannot load TensorFlow models, so this one has a folder of its own."""
_PHOTOGRAPHS = (
    *("astronaut.png", "brick.png", "camera.png", "chelsea.png", "coffee.png", "coins.png", "grass.png", "gravel.png"),
    *("hubble_deep_field.jpg", "ihc.png", "moon.png", "motorcycle_left.png", "retina.jpg", "rocket.jpg"),
)
Made = tuple[Any, Callable[..., dict[str, Any]], Arrays]
"""The network, a function of it from named inputs to named outputs, and different real inputs in a random order."""


def _crops() -> Arrays:
    """Random squares of the photographs, scaled as ImageNet's models expect."""
    from PIL import Image
    from sklearn.datasets import load_sample_images

    photographs = [Image.open(PACKAGES / "skimage" / "data" / name).convert("RGB") for name in _PHOTOGRAPHS]
    photographs += map(Image.fromarray, load_sample_images().images)
    random, crops = np.random.default_rng(0), []
    for number in random.permutation(SAMPLES + UNSEEN):
        photograph = photographs[number % len(photographs)]
        side = int(min(photograph.size) * random.uniform(0.5, 1))
        left, top = (int(random.integers(size - side + 1)) for size in photograph.size)
        crops.append(np.asarray(photograph.resize((224, 224), box=(left, top, left + side, top + side))))
    return {"image": ((np.stack(crops) / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)).astype(np.float32)}


def _sentences(name: str, *, padded: bool = True) -> Arrays:
    """Sentences that are padded to one length, or else passages that are cut to it."""
    tokenizer = importlib.import_module("transformers").AutoTokenizer.from_pretrained(name)
    parts = list(dict.fromkeys(" ".join(" ".join(topics[key] for key in sorted(topics)).split()).split(". ")))
    texts = parts if padded else [". ".join(parts[start : start + 5]) for start in range(0, len(parts), 5)]
    texts = [text for text in texts if len(tokenizer.tokenize(text)) >= (12 if padded else TOKENS)]
    texts = [texts[number] for number in np.random.default_rng(0).permutation(len(texts))[: SAMPLES + UNSEEN]]
    encoded = tokenizer(texts, padding=padded and "max_length", truncation=True, max_length=TOKENS, return_tensors="np")
    return {key: encoded[key].astype(np.int32) for key in ("input_ids", "attention_mask")[: 1 + padded]}


def _resnet50(transformers: Any, tf: Any) -> Made:
    network = transformers.TFAutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    return network, lambda image: {"logits": network(tf.transpose(image, (0, 3, 1, 2))).logits}, _crops()


def _minilm(transformers: Any, tf: Any) -> Made:
    network = transformers.TFAutoModel.from_pretrained(name := "sentence-transformers/all-MiniLM-L6-v2")

    def embed(input_ids: Any, attention_mask: Any) -> dict[str, Any]:
        tokens = network(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state
        mask = tf.cast(attention_mask, tf.float32)[..., None]
        mean = tf.reduce_sum(tokens * mask, 1) / tf.maximum(tf.reduce_sum(mask, 1), 1e-9)
        return {"embedding": tf.math.l2_normalize(mean, 1)}

    return network, embed, _sentences(name)


def _distilbert_sst2(transformers: Any, tf: Any) -> Made:
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    network = transformers.TFAutoModelForSequenceClassification.from_pretrained(name)
    return network, lambda **inputs: {"logits": network(**inputs).logits}, _sentences(name)


def _bert_base(transformers: Any, tf: Any) -> Made:
    network = transformers.TFAutoModel.from_pretrained(name := "google-bert/bert-base-uncased")
    return network, lambda **inputs: {"pooled": network(**inputs).pooler_output}, _sentences(name)


def _distilgpt2(transformers: Any, tf: Any) -> Made:
    network = transformers.TFAutoModel.from_pretrained(name := "distilbert/distilgpt2")

    def next_token(input_ids: Any) -> dict[str, Any]:
        last = network(input_ids=input_ids, use_cache=False).last_hidden_state[:, -1]
        return {"log_probabilities": tf.nn.log_softmax(last @ tf.transpose(network.transformer.wte.embeddings))}

    return network, next_token, _sentences(name, padded=False)


def _densenet121(transformers: Any, tf: Any) -> Made:
    """Keras's network, with the weights that timm publishes for it."""
    import keras

    file = importlib.import_module("huggingface_hub").hf_hub_download("timm/densenet121.ra_in1k", "model.safetensors")
    trained, network = (
        importlib.import_module("safetensors.numpy").load_file(file),
        keras.applications.DenseNet121(weights=None),
    )
    names = {"conv1_conv": "conv0", "conv1_bn": "norm0", "bn": "norm5"}
    for block, count in enumerate((6, 12, 24, 16), 1):
        names |= {f"pool{block + 1}_bn": f"transition{block}.norm", f"pool{block + 1}_conv": f"transition{block}.conv"}
        parts = {"0_bn": "norm1", "1_conv": "conv1", "1_bn": "norm2", "2_conv": "conv2"}
        for number, (ours, theirs) in itertools.product(range(1, count + 1), parts.items()):
            names[f"conv{block + 1}_block{number}_{ours}"] = f"denseblock{block}.denselayer{number}.{theirs}"
    for layer in (layer for layer in network.layers[:-1] if layer.weights):
        keys = ["weight", "bias", "running_mean", "running_var"][: len(layer.weights)]
        values = (trained[f"features.{names[layer.name]}.{key}"] for key in keys)
        layer.set_weights([value.transpose(2, 3, 1, 0) if value.ndim == 4 else value for value in values])
    network.layers[-1].set_weights([trained["classifier.weight"].T, trained["classifier.bias"]])
    return network, lambda image: {"scores": network(image, training=False)}, _crops()


def _tcn(transformers: Any, tf: Any) -> Made:
    """A temporal convolution network that is trained here, for a minute, to guess the next letter of the manual."""
    import keras

    keras.utils.set_random_seed(0)
    letters = np.frombuffer(
        " ".join(" ".join(topics[key] for key in sorted(topics)).split()).encode("ascii", "ignore"), np.uint8
    )
    rows = np.random.default_rng(0).permutation(letters[: len(letters) // 129 * 129].reshape(-1, 129).astype(np.int32))
    hidden = keras.layers.Embedding(128, 64)(text := keras.Input((None,), dtype="int32"))
    for dilation in (1, 2, 4, 8, 16):
        inner = hidden
        for _ in range(2):
            inner = keras.layers.Conv1D(64, 3, padding="causal", dilation_rate=dilation, activation="relu")(inner)
        hidden = keras.layers.ReLU()(hidden + inner)
    network = keras.Model(text, keras.layers.Dense(128)(hidden))
    network.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    network.fit(rows[SAMPLES + UNSEEN :, :-1], rows[SAMPLES + UNSEEN :, 1:], epochs=3, verbose=0)
    return network, lambda letters: {"logits": network(letters)}, {"letters": rows[: SAMPLES + UNSEEN, :-1]}


MODELS = {"resnet50": _resnet50, "minilm": _minilm, "distilbert_sst2": _distilbert_sst2, "distilgpt2": _distilgpt2}
IN_FLOAT32 = MODELS | {"densenet121": _densenet121, "tcn": _tcn}
_MAKERS = IN_FLOAT32 | {"bert_base": _bert_base}  # which is there for its size


def pretrained(name: str) -> Path:
    """A folder with `saved_model`, `samples.npz` for the export, and `unseen.npz`. It is made on first use."""
    folder = CACHE / "pretrained" / name
    if not (PACKAGES / "skimage").exists():
        install = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--target", str(PACKAGES)]
        subprocess.run([*install, "transformers==4.49.0"], check=True)
        subprocess.run([*install, "--no-deps", "scikit-image==0.26.0"], check=True)
    if not (folder / "unseen.npz").exists():
        variables = {"PYTHONPATH": str(PACKAGES), "TF_USE_LEGACY_KERAS": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
        subprocess.run([sys.executable, "-m", __name__, name], env=os.environ | variables, check=True)
    return folder


def _save(name: str) -> None:
    import tensorflow as tf

    folder, module = CACHE / "pretrained" / name, tf.Module()
    network, function, inputs = _MAKERS[name](importlib.import_module("transformers"), tf)
    module.weights = [item if isinstance(item, tf.Variable) else item.value for item in network.weights]
    specs = {
        key: tf.TensorSpec([None, *value.shape[1:]] if value.ndim > 2 else [None, None], value.dtype, key)
        for key, value in inputs.items()
    }
    tf.saved_model.save(module, folder / "saved_model", tf.function(function).get_concrete_function(**specs))
    for file, rows in (("samples.npz", slice(SAMPLES)), ("unseen.npz", slice(SAMPLES, None))):
        part: dict[str, Any] = {key: value[rows] for key, value in inputs.items()}
        np.savez(folder / file, **part)


if __name__ == "__main__":
    _save(sys.argv[1])
