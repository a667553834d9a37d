"""A recommender with 3 GB of embeddings, from MLflow through S3 to `load`: `python -m benchmarks.recommender`.

It runs on PostgreSQL, an MLflow server and SeaweedFS, and needs 45 GB of disk. The weights are seeded, not trained.
"""

import os
import sys
import tempfile
from contextlib import chdir
from pathlib import Path
from typing import Any

import numpy as np

import coldchain
from benchmarks.processes import MEMORY_COLUMNS, memory_cells, print_table, run_module
from coldchain.workflows.services import Services
from tests.integration.stack import Stack

ROWS, WIDTH = {"user": 9_000_000, "item": 2_720_000}, 64  # the first table alone is over 2 GiB
FEED = {name: np.linspace(0, rows - 1, 1000).astype(np.int32) for name, rows in ROWS.items()}
EXPORT = "models:/recommender-frozen/1"


def register() -> None:
    import keras
    import mlflow

    keras.utils.set_random_seed(0)
    ids = {name: keras.Input((), dtype="int32", name=name) for name in ROWS}
    both = keras.layers.Concatenate()([keras.layers.Embedding(ROWS[name], WIDTH)(ids[name]) for name in ROWS])
    model = keras.Model(ids, keras.layers.Dense(1, name="score")(keras.layers.Dense(WIDTH, activation="relu")(both)))
    np.save("expected.npy", model(FEED))
    with Services().tracking.logging_to("benchmark"), mlflow.start_run():
        mlflow.tensorflow.log_model(model, name="model", registered_model_name="recommender", pip_requirements=[])


def answer(variant: str) -> None:
    """Load a variant, and compare its scores with the source's on rows from all over the tables."""
    with coldchain.load(EXPORT, variant) as model:
        np.testing.assert_allclose(model(FEED)["score"], np.load("expected.npy"), atol=1e-6)


def main() -> None:
    steps = {
        "`export` to savedmodel, onnx and openvino": ("coldchain", "export", "models:/recommender/1", "--target=auto"),
        "`pull`": ("coldchain", "pull", EXPORT, "-o", "bundle"),
        "`verify`": ("coldchain", "verify", "bundle"),
        "`load` onnx and call it": ("benchmarks.recommender", "onnx"),
        "`deploy` for Triton": ("coldchain", "deploy", EXPORT, "--to", "serving", "--layout", "triton"),
        "`audit --replay`": ("coldchain", "audit", "--replay"),
    }
    run_module("benchmarks.recommender", "register")
    costs = {step: run_module(*command) for step, command in steps.items()}
    megabytes = sum(ROWS.values()) * WIDTH * 4 / 1e6
    rows = [[step, f"{cost.seconds:.0f}", *memory_cells(cost, megabytes)] for step, cost in costs.items()]
    print_table([f"{megabytes:,.0f} MB of weights", "s", *MEMORY_COLUMNS], rows)


if __name__ == "__main__":
    if sys.argv[1:]:
        register() if sys.argv[1] == "register" else answer(sys.argv[1])
    else:
        stack: Any = Stack()
        try:
            stack.start_storage()
            os.environ.update(stack.signing_environment(), PYTHONPATH=str(Path(__file__).parents[1]))
            with tempfile.TemporaryDirectory() as folder, chdir(folder):
                main()
        finally:
            stack.close()
