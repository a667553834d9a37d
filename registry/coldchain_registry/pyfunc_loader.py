"""Lets MLflow serve the bundle that this file is copied into. It needs no Coldchain, and verifies nothing."""

import json
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

Arrays = dict[str, Any]

if __name__.startswith("coldchain_loader"):
    # Importing this file wrote a cache beside it, which the bundle's signature does not cover.
    shutil.rmtree(Path(__file__).with_name("__pycache__"), ignore_errors=True)


def _graphdef(file: Path, contract: dict[str, Any]) -> Callable[[Arrays], Arrays]:
    import tensorflow as tf

    with tf.Graph().as_default():
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(file.read_bytes()), name="")
        session = tf.compat.v1.Session()
    fetches = {name: spec["tensor"] for name, spec in contract["outputs"].items()}
    return lambda feed: session.run(fetches, {contract["inputs"][name]["tensor"]: feed[name] for name in feed})


_RUNTIMES = {"graphdef": _graphdef}


class FrozenModel:
    def __init__(self, folder: Path, variant: str) -> None:
        self.contract = json.loads((folder / "signature.json").read_bytes())
        variants = json.loads((folder / "manifest.json").read_bytes())["variants"]
        servable = [name for name in variants if variants[name]["target"] in _RUNTIMES]
        if variant not in servable:
            raise ValueError(f"This model can serve the variants {servable}, not {variant!r}.")
        self.run = _RUNTIMES[variants[variant]["target"]](folder / variants[variant]["file"], self.contract)

    def predict(self, data: Any, params: Mapping[str, Any] | None = None) -> Arrays:
        """Take named arrays, a DataFrame, or a lone input's array; return the named outputs."""
        inputs = self.contract["inputs"]
        named = isinstance(data, Mapping) or set(inputs) <= set(getattr(data, "columns", ()))
        if not named and len(inputs) == 1:
            data = dict.fromkeys(inputs, data)
        elif not named or not set(inputs) <= set(data):
            raise ValueError(f"This model takes the named inputs {list(inputs)}.")
        feed = {
            name: np.asarray(data[name], dtype=object if spec["dtype"] == "string" else spec["dtype"])
            for name, spec in inputs.items()
        }
        return {name: np.asarray(value) for name, value in self.run(feed).items()}


def _load_pyfunc(path: str, model_config: Mapping[str, Any] | None = None) -> FrozenModel:
    return FrozenModel(Path(path), (model_config or {}).get("variant", "graphdef"))
