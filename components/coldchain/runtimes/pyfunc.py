"""Lets MLflow serve the bundle that this is copied into.

Unless it follows an alias, it needs no Coldchain, and verifies nothing.
"""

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

from coldchain.runtimes.arrays import Arrays, Json, Runner
from coldchain.runtimes.choosing import open_first
from coldchain.runtimes.csv_requests import accept_csv_requests
from coldchain.runtimes.domain import declining_errors
from coldchain.runtimes.inputs import feed_for
from coldchain.runtimes.opening import Runtime, open_variant
from coldchain.runtimes.processor import lacking_instructions

REFRESH_SECONDS = 30
_SWITCH = dict.fromkeys(("true", "1", "yes", "on"), True) | dict.fromkeys(("false", "0", "no", "off"), False)
RUNTIMES: dict[str, Runtime] = {}
"""The copy in a bundle ends with the runtime of each of its targets."""

if __name__.startswith("coldchain_loader"):
    # Importing this file wrote a cache beside it, which the bundle's signature does not cover.
    shutil.rmtree(Path(__file__).with_name("__pycache__"), ignore_errors=True)


class FrozenModel:
    def __init__(self, folder: Path, variant: str, approximate: bool = False) -> None:
        self.contract = json.loads((folder / "signature.json").read_bytes())
        manifest = json.loads((folder / "manifest.json").read_bytes())
        variants = manifest["variants"]
        exact = _exact_variant(folder)
        names = list(dict.fromkeys([manifest["fastest"], exact])) if variant == "fastest" else [variant]
        servable = [name for name in variants if variants[name]["target"] in RUNTIMES]
        if names[0] not in servable:
            raise ValueError(f"This model can serve the variants {servable}, not {variant!r}.")
        if names[1:] and not importlib.util.find_spec("tensorflow"):
            del names[1:]
        self._stack = ExitStack()
        weakref.finalize(self, self._stack.close)
        choice = open_first(folder, names, partial(self._open, folder, variants), self._stack, approximate)
        self.variant, self.run, self.passed_over = choice

    def _open(self, folder: Path, variants: Json, name: str, stack: ExitStack) -> Runner:
        variant = variants[name]
        if reason := lacking_instructions(variant.get("instructions", ())):
            raise ValueError(reason)
        loading = open_variant(RUNTIMES[variant["target"]], folder, variant, self.contract, {})
        return declining_errors(stack.enter_context(loading), variant["target"])

    def predict(self, data: Any, params: Mapping[str, Any] | None = None) -> Arrays:
        """Take named arrays, a DataFrame, or the only input's array; return the named outputs."""
        inputs = self.contract["inputs"]
        data = {name: data[name] for name in inputs if name in data} if isinstance(data, Mapping) else data
        return {name: np.asarray(value) for name, value in self.run(feed_for(inputs, data)).items()}


class FollowingModel:
    """Whatever holds an alias of this bundle's model, as `coldchain.load` verifies and refreshes it."""

    def __init__(
        self, folder: Path, variant: str, follow: str, refresh: float, cache: str | None, approximate: bool = False
    ) -> None:
        try:
            load = importlib.import_module("coldchain").load
        except ImportError as error:
            raise ImportError("Following an alias needs Coldchain: pip install coldchain-skinny") from error
        name = json.loads((folder / "manifest.json").read_bytes())["name"]
        uri = follow if follow.startswith("models:") else f"models:/{name}@{follow.removeprefix('@')}"
        named = None if variant == "fastest" else variant
        self.model = load(uri, named, approximate=approximate, refresh=refresh, cache=cache)

    def predict(self, data: Any, params: Mapping[str, Any] | None = None) -> Arrays:
        return {name: np.asarray(value) for name, value in self.model(data).items()}


def _exact_variant(folder: Path) -> str:
    return "graphdef" if (folder / "graphdef").exists() else "savedmodel"


def _load_pyfunc(path: str, model_config: Mapping[str, Any] | None = None) -> FrozenModel | FollowingModel:
    """`mlflow models serve` passes no settings, so each can also be in the environment, as `COLDCHAIN_KEY`."""

    def setting(key: str) -> Any:
        return os.environ.get(f"COLDCHAIN_{key.upper()}") or (model_config or {}).get(key)

    accept_csv_requests()
    variant, follow, refresh = setting("variant") or _exact_variant(Path(path)), setting("follow"), setting("refresh")
    if (answer := str(setting("approximate") or False).strip().lower()) not in _SWITCH:
        raise ValueError(f"approximate is true or false, not {answer!r}.")
    if approximate := _SWITCH[answer]:
        variant = "fastest"
    if follow:
        seconds = REFRESH_SECONDS if refresh is None else float(refresh)
        return FollowingModel(Path(path), variant, follow, seconds, setting("cache"), approximate)
    if refresh is not None:  # MLflow does not tell a loader which alias it was asked for
        raise ValueError("To refresh, name the alias too: in COLDCHAIN_FOLLOW, or as follow in model_config.")
    return FrozenModel(Path(path), variant, approximate)
