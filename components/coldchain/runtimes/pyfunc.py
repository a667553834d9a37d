"""Lets MLflow serve the bundle that this is copied into. It needs no Coldchain, and verifies nothing."""

import importlib.util
import json
import os
import shutil
import weakref
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from coldchain.runtimes.arrays import Arrays, Json, Runner, numpy_dtype
from coldchain.runtimes.domain import (
    declining_errors,
    first_that_answers,
)
from coldchain.runtimes.opening import Runtime, open_variant

RUNTIMES: dict[str, Runtime] = {}
"""The copy in a bundle ends with the runtime of each of its targets."""

if __name__.startswith("coldchain_loader"):
    # Importing this file wrote a cache beside it, which the bundle's signature does not cover.
    shutil.rmtree(Path(__file__).with_name("__pycache__"), ignore_errors=True)


class FrozenModel:
    def __init__(self, folder: Path, variant: str) -> None:
        self.contract = json.loads((folder / "signature.json").read_bytes())
        manifest = json.loads((folder / "manifest.json").read_bytes())
        variants = manifest["variants"]
        names = list(dict.fromkeys([manifest["fastest"], "graphdef"])) if variant == "fastest" else [variant]
        servable = [name for name in variants if variants[name]["target"] in RUNTIMES]
        if names[0] not in servable:
            raise ValueError(f"This model can serve the variants {servable}, not {variant!r}.")
        if names[1:] and not importlib.util.find_spec("tensorflow"):
            del names[1:]
        self._stack = ExitStack()
        weakref.finalize(self, self._stack.close)
        self.run = first_that_answers([partial(self._open, folder, variants[name]) for name in names])

    def _open(self, folder: Path, variant: Json) -> Runner:
        loading = open_variant(RUNTIMES[variant["target"]], folder, variant, self.contract, {})
        return declining_errors(self._stack.enter_context(loading), variant["target"])

    def predict(self, data: Any, params: Mapping[str, Any] | None = None) -> Arrays:
        """Take named arrays, a DataFrame, or the only input's array; return the named outputs."""
        inputs = self.contract["inputs"]
        named = isinstance(data, Mapping) or set(inputs) <= set(getattr(data, "columns", ()))
        if not named and len(inputs) == 1:
            data = dict.fromkeys(inputs, data)
        elif not named or not set(inputs) <= set(data):
            raise ValueError(f"This model takes the named inputs {list(inputs)}.")
        feed = {name: np.asarray(data[name], dtype=numpy_dtype(spec["dtype"])) for name, spec in inputs.items()}
        return {name: np.asarray(value) for name, value in self.run(feed).items()}


def _load_pyfunc(path: str, model_config: Mapping[str, Any] | None = None) -> FrozenModel:
    """`mlflow models serve` passes no settings, so the environment can name the variant too."""
    variant = os.environ.get("COLDCHAIN_VARIANT") or (model_config or {}).get("variant", "graphdef")
    return FrozenModel(Path(path), variant)
