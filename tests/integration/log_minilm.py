"""Run in a TensorFlow 2.15 environment: log pretrained MiniLM to MLflow, and keep its embeddings of real sentences.

python log_minilm.py TRACKING_URI FOLDER
"""

import sys
from pathlib import Path
from pydoc_data.topics import topics

import mlflow.tensorflow  # before transformers, which sends tf.keras to a package that is not installed
import numpy as np
import tensorflow as tf
from transformers import AutoTokenizer, TFAutoModel

NAME = "sentence-transformers/all-MiniLM-L6-v2"
INPUTS = ("input_ids", "attention_mask")


class Embedder(tf.Module):
    def __init__(self):
        self.encoder = TFAutoModel.from_pretrained(NAME)

    def embed(self, input_ids, attention_mask):
        tokens = self.encoder(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state
        mask = tf.cast(attention_mask, tf.float32)[..., None]
        mean = tf.reduce_sum(tokens * mask, 1) / tf.maximum(tf.reduce_sum(mask, 1), 1e-9)
        return {"embedding": tf.math.l2_normalize(mean, 1)}


def main(tracking_uri, folder):
    model, tokenizer = Embedder(), AutoTokenizer.from_pretrained(NAME)
    text = " ".join(" ".join(topics[key] for key in sorted(topics)).split())
    sentences = [sentence for sentence in text.split(". ") if 30 < len(sentence) < 150][::20]

    def tokens(texts):
        encoded = tokenizer(texts, padding=True, return_tensors="np")
        return {name: encoded[name].astype(np.int32) for name in INPUTS}

    np.savez(folder / "samples.npz", **tokens(sentences[:8]))
    for number, texts in enumerate((sentences[8:9], sentences[9:25])):  # run eagerly, so nothing rewrites it
        np.savez(folder / f"unseen_{number}.npz", **tokens(texts), **model.embed(**tokens(texts)))

    specs = [tf.TensorSpec([None, None], tf.int32, name) for name in INPUTS]
    signature = tf.function(model.embed).get_concrete_function(*specs)
    mlflow.set_tracking_uri(tracking_uri)
    with mlflow.start_run():
        mlflow.tensorflow.log_model(
            model,
            "model",
            saved_model_kwargs={"signatures": signature},
            pip_requirements=[f"tensorflow=={tf.__version__}"],
            registered_model_name="minilm",
        )


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
